"""The part of darknet.h that the module uses, under the header's own names. A test compares the two."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p, py_object
from numbers import Integral
from typing import Any

# In the order of their values. "default" stands for DN_FIT_DEFAULT, and so on.
FORMATS = ("rgb", "bgr", "rgba", "bgra", "grey", "nv12", "i420", "yuyv")
MATRICES = ("bt601", "bt709", "bt2020")
PRECISIONS = ("default", "fp32", "tf32", "fp16", "bf16", "int8")
FITS = ("default", "stretch", "letterbox", "crop")
NMS_KINDS = ("default", "iou", "greedy", "diou", "none")
TASKS = ("unknown", "classify", "detect", "segment", "pose", "obb")
OUTPUTS = ("raw", "boxes")
SAVES = ("checkpoint", "weights", "average")
VERDICTS = ("correct", "wrong_class", "duplicate", "misplaced", "spurious", "missed")
STATUSES = ("ok", "argument", "file", "format", "unsupported", "memory", "device", "diverged", "ranks", "stopped")
MAX_RANK = 8
COCO_FIGURES = 12
CURVE_POINTS = 101

Log = ctypes.CFUNCTYPE(None, py_object, c_char_p)
ShouldStop = ctypes.CFUNCTYPE(c_int, py_object)


class Struct(ctypes.Structure):
    def __init__(self, **values: Any) -> None:
        """Refuses the integers that ctypes would wrap around without a word."""
        super().__init__(**values)
        for name, value in values.items():
            if isinstance(value, Integral) and isinstance(getattr(self, name), int) and getattr(self, name) != value:
                raise OverflowError(f"{name}={value} is out of range")


def fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    """Reads like C: a type, and the names that have it."""
    return [(name, kind) for kind, names in groups for name in names.split()]


class dn_error(Struct):
    _fields_ = fields((c_int, "status"), (c_char * 1020, "message"))


class dn_hooks(Struct):
    _fields_ = fields(
        (c_void_p, "allocate release"),
        (Log, "log"),
        (py_object, "user"),
        (ShouldStop, "should_stop"),
        (c_void_p, "decode"),
    )


class dn_shape(Struct):
    _fields_ = fields((c_int, "width height channels"))


class dn_image(Struct):
    _fields_ = fields(
        (c_void_p, "pixels"),
        (c_int, "width height stride format"),
        (c_void_p, "memory"),
        (c_void_p * 2, "chroma"),
        (c_int, "chroma_stride matrix full_range read_only on_device"),
    )


class dn_rect(Struct):
    _fields_ = fields((c_int, "left top width height"))


class dn_image_options(Struct):
    _fields_ = fields((c_int, "channels"), (c_int * 4, "sample_range"), (POINTER(dn_hooks), "hooks"))


class dn_options(Struct):
    _fields_ = fields(
        (c_int, "width height batch threads lean"),
        (c_size_t, "memory_limit"),
        (POINTER(dn_hooks), "hooks"),
        (c_void_p, "backend"),
        (c_int, "isa device precision fall_back debug_sync"),
        (POINTER(c_int), "keep"),
        (c_int, "keep_count embeddings random_weights dry_run oversubscribe"),
        (c_void_p, "names"),
        (c_int, "algorithm"),
        (c_char_p, "tuning_cache"),
    )


class dn_info(Struct):
    _fields_ = fields(
        (dn_shape, "input"),
        (c_int, "batch layers heads classes threads"),
        (c_char_p, "device_name"),
        (c_double, "flops"),
        (c_size_t, "parameters weight_bytes work_bytes"),
        (c_uint64, "seen"),
        (c_void_p, "backend"),
        (c_int, "precision states embedding_size"),
        (dn_image_options, "image"),
        (c_int, "task"),
        (c_void_p, "names"),
        (c_int, "keypoints inputs outputs"),
    )


class dn_layer(Struct):
    _fields_ = fields(
        (c_char_p, "type"),
        (dn_shape, "input output"),
        (c_int, "size stride groups"),
        (POINTER(c_int), "sources"),
        (c_int, "source_count"),
        (c_double, "flops"),
        (c_int, "is_output"),
        (c_char_p, "name"),
    )


class dn_array(Struct):
    _fields_ = fields(
        (c_char_p, "name type"), (c_int, "rank"), (c_int * MAX_RANK, "shape"), (c_size_t, "count"), (c_void_p, "values")
    )


class dn_quantize_options(Struct):
    _fields_ = fields((POINTER(dn_options), "network"), (c_float, "tolerance"))


class dn_quantize_report(Struct):
    _fields_ = fields(
        (c_int, "convolutions quantized sensitive"),
        (c_double, "quantized_share deviation clipped"),
        (c_uint64, "bytes"),
    )


class dn_detect_options(Struct):
    _fields_ = fields(
        (c_float, "threshold overlap"),
        (c_int, "nms fit"),
        (c_float, "hierarchy"),
        (c_int, "tile"),
        (c_float, "tile_overlap"),
        (c_int, "max_detections all_classes agnostic"),
        (POINTER(c_int), "classes"),
        (c_int, "class_count"),
    )


class dn_box(Struct):
    _fields_ = fields((c_float, "x y width height"))


class dn_detection(Struct):
    _fields_ = fields((dn_box, "box"), (c_float, "score"), (c_int, "class_id box_id"), (c_float, "objectness angle"))


class dn_detections(Struct):
    _fields_ = fields(
        (POINTER(dn_detection), "items"),
        (c_int, "count truncated"),
        (c_void_p, "keypoints"),
        (c_int, "keypoint_count"),
        (c_void_p, "masks memory"),
    )


class dn_class(Struct):
    _fields_ = fields((c_int, "class_id"), (c_float, "score"))


class dn_classify_options(Struct):
    _fields_ = fields((c_int, "fit"))


class dn_frame(Struct):
    _fields_ = fields(
        (c_char_p, "path"),
        (dn_image, "image"),
        (c_void_p, "user"),
        (c_int64, "index"),
        (dn_detections, "found"),
        (c_double, "seconds"),
        (dn_error, "error"),
    )


class dn_pipeline_options(Struct):
    _fields_ = fields(
        (POINTER(dn_detect_options), "detect"),
        (c_int, "top threads batch sequence"),
        (c_void_p, "load in_order finish user"),
    )


class dn_track_options(Struct):
    _fields_ = fields(
        (c_int, "patience"),
        (c_float, "least_iou"),
        (POINTER(dn_hooks), "hooks"),
        (c_float, "high_score"),
        (c_int, "confirmations"),
    )


class dn_track_info(Struct):
    _fields_ = fields(
        (c_int, "id class_id"),
        (dn_box, "box"),
        (c_float, "velocity_x velocity_y"),
        (c_int, "age frames_unseen detection ended"),
    )


class dn_counts(Struct):
    _fields_ = fields((c_int, "in out inside"))


class dn_data(Struct):
    _fields_ = fields(
        (c_int, "classes top saveweights savelast"),
        (c_char_p, "names labels train valid difficult backup results eval map"),
        (c_void_p, "memory"),
    )


class dn_names(Struct):
    _fields_ = fields((POINTER(c_char_p), "items"), (c_int, "count"), (c_void_p, "memory"))


class dn_draw_options(Struct):
    _fields_ = fields(
        (POINTER(dn_names), "names"),
        (POINTER(c_int), "ids"),
        (c_void_p, "glyphs user"),
        (c_int, "no_labels line_width"),
    )


class dn_label(Struct):
    _fields_ = fields((dn_box, "box"), (c_int, "class_id"))


class dn_sample(Struct):
    _fields_ = fields(
        (c_char_p, "path"),
        (POINTER(dn_label), "labels"),
        (c_int, "count"),
        (c_void_p, "areas difficult crowds"),
        (c_int, "difficult_count crowd_count"),
    )


class dn_dataset_options(Struct):
    _fields_ = fields(
        (c_int, "classes"),
        (POINTER(dn_names), "words"),
        (c_int, "unlabelled unchecked thorough"),
        (POINTER(dn_hooks), "hooks"),
        (c_int, "skim keypoint_values"),
    )


class dn_evaluate_options(Struct):
    _fields_ = fields(
        (POINTER(dn_detect_options), "detect"),
        (c_float, "iou threshold"),
        (c_int, "points coco top"),
        (c_void_p, "difficult visit user ranks"),
        (c_int, "details"),
    )


class dn_curves(Struct):
    _fields_ = fields(
        (c_float * CURVE_POINTS, "precision_by_recall precision recall f1"), (c_float, "best_threshold best_f1")
    )


class dn_outcome(Struct):
    _fields_ = fields(
        (c_int, "image verdict"), (dn_box, "box"), (c_float, "score"), (c_int, "predicted_class label_class")
    )


class dn_confusion(Struct):
    _fields_ = fields((c_int, "label_class predicted_class count"))


class dn_class_metrics(Struct):
    _fields_ = fields(
        (c_double, "average_precision"),
        (c_int, "labels true_positives false_positives"),
        (c_double * COCO_FIGURES, "coco"),
        (POINTER(dn_curves), "curves"),
    )


class dn_metrics(Struct):
    _fields_ = fields(
        (c_double, "score top_score coco_ap coco_ap50 coco_ap75"),
        (c_int, "pictures unreadable detections labels true_positives false_positives"),
        (c_double, "mean_iou"),
        (POINTER(dn_class_metrics), "per_class"),
        (c_int, "classes"),
        (c_void_p, "memory"),
        (c_double * COCO_FIGURES, "coco"),
        (POINTER(dn_curves), "curves"),
        (POINTER(dn_outcome), "outcomes"),
        (POINTER(dn_confusion), "confusion"),
        (c_int, "outcome_count confusion_count"),
        (c_int * len(VERDICTS), "verdicts"),
    )


class dn_convert_options(Struct):
    _fields_ = fields((POINTER(dn_options), "network"), (c_int, "detector"))


class dn_train_options(Struct):
    _fields_ = fields(
        (POINTER(dn_options), "network"),
        (c_uint64, "seed"),
        (c_int, "clear"),
        (c_size_t, "cache_bytes"),
        (c_int, "layers fixed"),
        (c_void_p, "ranks teacher"),
        (POINTER(c_int), "teacher_classes"),
    )


class dn_progress(Struct):
    _fields_ = fields(
        (c_int, "iteration iterations finished burn_in batch subdivisions width height"),
        (c_uint64, "seen seed"),
        (c_float, "loss average_loss rate"),
        (c_void_p, "losses"),
        (c_int, "loss_count averaging"),
        (c_double, "best_score seconds waiting_seconds"),
        (c_char_p, "device_name"),
        (c_void_p, "backend"),
        (c_int, "precision"),
        (c_size_t, "memory_bytes cached_bytes"),
        (c_int, "unreadable"),
        (dn_shape, "input"),
        (c_int, "targets time_steps"),
        (c_char_p, "link"),
        (c_double, "epoch_iterations"),
        (c_int, "best_iteration stopped_early"),
    )


Handle = c_void_p  # a dn_net, a dn_dataset or another of the opaque objects
Image, Hooks, Options, Names = POINTER(dn_image), POINTER(dn_hooks), POINTER(dn_options), POINTER(dn_names)

# The parameters of the functions that return a dn_status, without the dn_error that ends each list.
FALLIBLE: dict[str, list[Any]] = {
    "dn_image_load_as": [Image, c_char_p, POINTER(dn_image_options)],
    "dn_image_load_memory": [Image, c_void_p, c_size_t, Hooks],
    "dn_image_copy": [Image, Image, Hooks],
    "dn_image_save": [Image, c_char_p, Hooks],
    "dn_net_load": [POINTER(Handle), c_char_p, c_char_p, Options],
    "dn_net_clone": [POINTER(Handle), Handle, Options],
    "dn_forward": [Handle, c_void_p, c_int],
    "dn_net_read": [Handle, c_int, c_void_p, c_int],
    "dn_net_write": [Handle, c_int, c_void_p, c_int],
    "dn_net_output": [Handle, c_int, c_int, POINTER(dn_array)],
    "dn_export_onnx": [c_char_p, c_char_p, c_char_p, Options, c_int],
    "dn_convert_onnx": [c_char_p, c_char_p, c_char_p, c_char_p, POINTER(dn_convert_options)],
    "dn_quantize": [
        *[c_char_p] * 3,
        POINTER(c_char_p),
        c_int,
        POINTER(dn_quantize_options),
        POINTER(dn_quantize_report),
    ],
    "dn_detections_copy": [POINTER(dn_detections), POINTER(dn_detections), Hooks],
    "dn_detection_mask": [POINTER(dn_detections), c_int, c_int, c_int, c_void_p],
    "dn_detect_batch": [Handle, Image, c_int, POINTER(dn_detect_options), POINTER(dn_detections)],
    "dn_classify": [Handle, Image, POINTER(dn_classify_options), POINTER(dn_class), c_int],
    "dn_pipeline_new": [POINTER(Handle), Handle, POINTER(dn_pipeline_options)],
    "dn_pipeline_put": [Handle, POINTER(dn_frame)],
    "dn_tracker_new": [POINTER(Handle), POINTER(dn_track_options)],
    "dn_track": [Handle, POINTER(dn_detections), POINTER(POINTER(c_int))],
    "dn_tracker_add_region": [Handle, POINTER(c_float), c_int],
    "dn_data_load": [POINTER(dn_data), c_char_p, Hooks],
    "dn_cfg_load": [POINTER(Handle), c_char_p, Hooks],
    "dn_names_load": [Names, c_char_p, c_int, Hooks],
    "dn_draw": [Image, POINTER(dn_detections), POINTER(dn_draw_options)],
    "dn_dataset_load": [POINTER(Handle), c_char_p, POINTER(dn_dataset_options)],
    "dn_dataset_new": [POINTER(Handle), c_char_p, POINTER(dn_sample), c_int, POINTER(dn_dataset_options)],
    "dn_dataset_add": [Handle, Image, POINTER(dn_label), c_int],
    "dn_evaluate": [Handle, Handle, POINTER(dn_evaluate_options), POINTER(dn_metrics)],
    "dn_trainer_load": [POINTER(Handle), c_char_p, c_char_p, Handle, POINTER(dn_train_options)],
    "dn_trainer_step": [Handle],
    "dn_trainer_save": [Handle, c_char_p, c_int],
    "dn_trainer_keep_best": [Handle, c_double, c_char_p, POINTER(c_int)],
    "dn_trainer_net": [Handle, POINTER(Handle)],
}

# The result and the parameters of the others.
INFALLIBLE: dict[str, tuple[Any, list[Any]]] = {
    "dn_image_free": (None, [Image]),
    "dn_net_free": (None, [Handle]),
    "dn_net_info": (POINTER(dn_info), [Handle]),
    "dn_net_layer": (POINTER(dn_layer), [Handle, c_int]),
    "dn_net_input": (POINTER(dn_array), [Handle, c_int]),
    "dn_detection_corners": (None, [POINTER(dn_detection), c_int, c_int, c_float * 8]),
    "dn_detections_free": (None, [POINTER(dn_detections)]),
    "dn_box_pixels": (dn_rect, [dn_box, c_int, c_int]),
    "dn_pipeline_room": (c_int, [Handle]),
    "dn_pipeline_get": (POINTER(dn_frame), [Handle, c_int]),
    "dn_pipeline_free": (None, [Handle]),
    "dn_tracker_tracks": (c_int, [Handle, POINTER(POINTER(dn_track_info))]),
    "dn_tracker_counts": (None, [Handle, c_int, c_int, POINTER(dn_counts)]),
    "dn_tracker_free": (None, [Handle]),
    "dn_data_free": (None, [POINTER(dn_data)]),
    "dn_cfg_type": (c_char_p, [Handle, c_int]),
    "dn_cfg_get": (c_char_p, [Handle, c_int, c_char_p]),
    "dn_cfg_free": (None, [Handle]),
    "dn_net_reset": (None, [Handle]),
    "dn_names_free": (None, [Names]),
    "dn_dataset_free": (None, [Handle]),
    "dn_dataset_count": (c_int, [Handle]),
    "dn_dataset_sample": (POINTER(dn_sample), [Handle, c_int]),
    "dn_metrics_free": (None, [POINTER(dn_metrics)]),
    "dn_trainer_free": (None, [Handle]),
    "dn_trainer_set_best_score": (None, [Handle, c_double]),
    "dn_trainer_progress": (POINTER(dn_progress), [Handle]),
}
