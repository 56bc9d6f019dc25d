"""Tables of shapes, as people and spreadsheets save them."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tuning_helpers import product

from tegula.gemm.product import Operand
from tegula.gemm.request import Request, RequestError
from tegula.gemm.shapes_file import read_shapes

DEFAULTS = Request(1, 1, 1, (Operand(), Operand(layout="column"), Operand()))
PLAIN = "m,n,k\n1,4096,512\n16,151936,1000\n"
SAME_AS_PLAIN = {
    "plain": PLAIN,
    "BOM": PLAIN.encode("utf-8-sig"),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big end first": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "old Mac": PLAIN.replace("\n", "\r"),
    "semicolons": PLAIN.replace(",", ";"),
    "sep line": "sep=:\r\n" + PLAIN.replace(",", ":"),
    "any order and case": " K , Layer,M,n\n512,up, 1 ,4096\n1000,head,16,151936",
    "all quoted": '"m", "n", "k"\n"1","4,096","512"\n"16","151,936","1,000"\n',
    "decimals": "m,n,k\n1.0,4096.0,512.000\n16.,1.51936E+05,1000.00\n",
    "German": "m;n;k\n1,0;4.096;512,00\n16;151.936;1.000,00\n",
    "French and Swiss": "m;n;k\n1;4\u202f096;512\n16;151'936;1\xa0000\n",
    "kept as text": 'm,n,k\n\'1,="4096",512\n16,151936,1000\n',
    "title and gaps": "My shapes; v2,,,\n,,,\n,m,n,k\n\n,1,4096,512,,\n,,,\n# head\n,m,n,k\n,16,151936,1000\n,,,\n",
    "totals": "layer,m,n,k\n#1,1,4096,512\n#2,16,151936,1000\nTotal,17,156032,1512\n",
    "notes in cp1252": 'm,n,k,note\n1,4096,512,"Größe,\nzwei"\n16,151936,1000\n'.encode("cp1252"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, defaults=DEFAULTS):
        (path := tmp_path / "shapes.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_shapes(path, defaults)

    return read


@pytest.mark.parametrize("content", SAME_AS_PLAIN.values(), ids=SAME_AS_PLAIN)
def test_forms_of_one_table(read, content):
    assert read(content) == [product(1, 4096, 512), product(16, 151936, 1000)]


def test_a_row_may_say_more_than_the_flags(read):
    rows = "m,n,k,dtype,B,Group Count,slicing,batch\n2,3,4,bfloat16\n2,3,4,,FP16:Row,8\n2,3,4,,,8,K\n2,3,4,,,,,5"
    assert read(rows) == [
        product(2, 3, 4, "bf16:row", "bf16:column", "bf16:row"),
        product(2, 3, 4, "fp16:row", "fp16:row", "fp16:row", slicing="m", items=8),
        product(2, 3, 4, "fp32:column", slicing="k", items=8),
        product(2, 3, 4, items=5),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "header row"),
        ("1,2,3\n", "header row"),
        ("m,n,k\n\n", "no shapes"),
        ("m,n,k,M\n1,2,3,4", "line 1: two columns are named m"),
        ("m,n,k\n\n1,2", "line 3: k must be a whole number"),
        ('m,n,k,note\n1,2,3,"a\nb"\n1,x,3', "line 4: n must be a whole number.*'x'"),
        ("m,n,k\n#REF!,2,3", "line 2: m must be a whole number"),
        ("m,n,k\n1,2.5,3", "n must be a whole number"),
        ("m,n,k\n1,4.096,3", "n must be a whole number"),
        ("m,n,k\n1,1.52E+05,3", "with all its digits"),
        ("m;n;k\n1;32.000;3", "could mean 32 or 32000"),
        ("m,n,k\n1,4,096,512", "more cells than the header"),
        ("m,n,k,note\n1,4,096,512", "a number with a separator needs quotes"),
        ("m,n,k\n0,2,3\n1,-2,3", "line 2: m must be from 1.*\n.*line 3: n must be from 1"),
        ("m,n,k,A\n1,2,3,fp64", "A must be a type"),
        ("m,n,k,A\n1,2,3,packed", "line 2: .*only B can be packed"),
        ("m,n,k,slicing\n1,2,3,n", "slicing must be"),
        ("m,n,k\n" + "x\n" * 25, "and 15 more$"),
        (b"PK\x03\x04\x14", "save it as CSV"),
    ],
)
def test_errors_name_the_line_and_the_cause(read, content, message):
    with pytest.raises(RequestError, match=message):
        read(content)


@given(st.binary(max_size=40) | st.text("0123456789,;.\"'eE+- \n\0", max_size=40).map(lambda rows: f"m,n,k\n{rows}"))
def test_any_file_gives_shapes_or_our_error(read, content):
    with contextlib.suppress(RequestError):
        assert all(min(each[:3]) >= 1 for each in read(content))
