"""Point clouds, rotated boxes and sparse convolution, with the names and conventions of mmcv.ops."""

from tegula.geometry._boxes import (
    box_iou_rotated,
    boxes_iou3d,
    boxes_overlap_bev,
    points_in_boxes_all,
    points_in_boxes_cpu,
    points_in_boxes_part,
)
from tegula.geometry._points import ball_query, furthest_point_sample, points_to_image
from tegula.geometry._sparse_conv import get_conv_output_size, get_deconv_output_size, get_indice_pairs, indice_conv
from tegula.geometry._suppression import nms3d, nms3d_normal, nms_rotated
from tegula.geometry._voxels import Voxelization, voxelization

__all__ = [
    "Voxelization",
    "ball_query",
    "box_iou_rotated",
    "boxes_iou3d",
    "boxes_overlap_bev",
    "furthest_point_sample",
    "get_conv_output_size",
    "get_deconv_output_size",
    "get_indice_pairs",
    "indice_conv",
    "nms3d",
    "nms3d_normal",
    "nms_rotated",
    "points_in_boxes_all",
    "points_in_boxes_cpu",
    "points_in_boxes_part",
    "points_to_image",
    "voxelization",
]
