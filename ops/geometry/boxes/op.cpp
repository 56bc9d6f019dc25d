#include "geometry/boxes/kernel.h"
#include "geometry/op_checks.h"

namespace tegula::bridge {
namespace {

void expect_boxes(Call& call, const char* name, const Tensor& boxes, Index width) {
  expect_rows(call, name, boxes, width == 5 ? "[N, 5]" : "[N, 7]", width, width);
}

Tensor overlaps(const Tensor& first, const Tensor& second, BoxFormat format, OverlapOver divisor, bool aligned) {
  Tensor out =
      Call::empty(aligned ? Shape{first.size(0)} : Shape{first.size(0), second.size(0)}, Call::dtype_of(first));
  Call::launch(box_overlaps, {Call::view(first), Call::view(second), format, divisor, Call::view(out)});
  return out;
}

BoxFormat flat_format(bool clockwise) { return clockwise ? BoxFormat::flat : BoxFormat::flat_mirrored; }

Tensor box_iou_rotated(const Tensor& bboxes1, const Tensor& bboxes2, const std::string& mode, bool aligned,
                       bool clockwise) {
  Call call("box_iou_rotated");
  expect_boxes(call, "bboxes1", bboxes1, 5);
  expect_boxes(call, "bboxes2", bboxes2, 5);
  if (aligned) call.expect_shape("bboxes2", bboxes2, shape_of(bboxes1));
  if (mode != "iou" && mode != "iof") call.refuse("mode", "'iou' or 'iof'", '\'' + mode + '\'');
  const OverlapOver divisor = mode == "iou" ? OverlapOver::both : OverlapOver::first;
  return overlaps(bboxes1, bboxes2, flat_format(clockwise), divisor, aligned);
}

Tensor solid_overlaps(Call call, const Tensor& boxes_a, const Tensor& boxes_b, BoxFormat format, OverlapOver divisor) {
  expect_boxes(call, "boxes_a", boxes_a, 7);
  expect_boxes(call, "boxes_b", boxes_b, 7);
  return overlaps(boxes_a, boxes_b, format, divisor, false);
}

Tensor boxes_overlap_bev(const Tensor& boxes_a, const Tensor& boxes_b) {
  return solid_overlaps(Call("boxes_overlap_bev"), boxes_a, boxes_b, BoxFormat::footprint, OverlapOver::nothing);
}

Tensor boxes_iou3d(const Tensor& boxes_a, const Tensor& boxes_b) {
  return solid_overlaps(Call("boxes_iou3d"), boxes_a, boxes_b, BoxFormat::centred, OverlapOver::both);
}

Tensor survivors(Call& call, const Tensor& boxes, const Tensor& scores, double iou_threshold,
                 const OptionalTensor& labels, BoxFormat format) {
  call.expect_floats("scores", scores, {boxes.size(0)});
  if (!(iou_threshold >= 0)) call.refuse("iou_threshold", "at least 0", number_text(iou_threshold));
  if (labels) {
    is_float(Call::dtype_of(*labels)) ? call.expect_floats("labels", *labels) : call.expect_integers("labels", *labels);
    call.expect_shape("labels", *labels, {boxes.size(0)});
  }
  Tensor kept;
  const auto allocate = [&](Index count) { return Call::view(kept = Call::empty({count}, DType::i64)); };
  Call::launch(suppress_boxes,
               {Call::view(boxes), Call::view(scores), Call::view(labels), format, iou_threshold, allocate, call.op()});
  return kept;
}

Tensor nms_rotated(const Tensor& dets, const Tensor& scores, double iou_threshold, const OptionalTensor& labels,
                   bool clockwise) {
  Call call("nms_rotated");
  expect_boxes(call, "dets", dets, 5);
  return survivors(call, dets, scores, iou_threshold, labels, flat_format(clockwise));
}

Tensor nms3d(const Tensor& boxes, const Tensor& scores, double iou_threshold) {
  Call call("nms3d");
  expect_boxes(call, "boxes", boxes, 7);
  return survivors(call, boxes, scores, iou_threshold, std::nullopt, BoxFormat::footprint);
}

Tensor nms3d_normal(const Tensor& boxes, const Tensor& scores, double iou_threshold) {
  Call call("nms3d_normal");
  expect_boxes(call, "boxes", boxes, 7);
  return survivors(call, boxes, scores, iou_threshold, std::nullopt, BoxFormat::unturned_footprint);
}

Tensor containing_boxes(Call call, const Tensor& points, const Tensor& boxes, bool wants_all) {
  expect_rows(call, "points", points, "[B, M, 3]", 3, 3);
  expect_rows(call, "boxes", boxes, "[B, T, 7]", 7, 7);
  call.expect_shape("boxes", boxes, {points.size(0), boxes.size(1), 7});
  Shape shape = {points.size(0), points.size(1)};
  if (wants_all) shape.push_back(boxes.size(1));
  Tensor out = Call::empty(shape, DType::i32);
  Call::launch(points_in_boxes, {Call::view(points), Call::view(boxes), Call::view(out)});
  return out;
}

Tensor points_in_boxes_all(const Tensor& points, const Tensor& boxes) {
  return containing_boxes(Call("points_in_boxes_all"), points, boxes, true);
}

Tensor points_in_boxes_part(const Tensor& points, const Tensor& boxes) {
  return containing_boxes(Call("points_in_boxes_part"), points, boxes, false);
}

TEGULA_OPERATOR(box_iou_rotated,
                "(Tensor bboxes1, Tensor bboxes2, str mode='iou', bool aligned=False, bool clockwise=True) -> Tensor");
TEGULA_OPERATOR(boxes_overlap_bev, "(Tensor boxes_a, Tensor boxes_b) -> Tensor");
TEGULA_OPERATOR(boxes_iou3d, "(Tensor boxes_a, Tensor boxes_b) -> Tensor");
TEGULA_OPERATOR(nms_rotated,
                "(Tensor dets, Tensor scores, float iou_threshold, Tensor? labels, bool clockwise) -> Tensor");
TEGULA_OPERATOR(nms3d, "(Tensor boxes, Tensor scores, float iou_threshold) -> Tensor");
TEGULA_OPERATOR(nms3d_normal, "(Tensor boxes, Tensor scores, float iou_threshold) -> Tensor");
TEGULA_OPERATOR(points_in_boxes_all, "(Tensor points, Tensor boxes) -> Tensor");
TEGULA_OPERATOR(points_in_boxes_part, "(Tensor points, Tensor boxes) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
