#!/bin/sh
# train_builtin.sh OBJ.data MOBILENETV4.onnx YOLOX_NANO.onnx DETR.onnx trains the built-in model, from the top of the
# checkout. docs/builtin.md says where those files come from. OBJ.data has no `backup` line, so checkpoints go into
# backup/. Run it again to resume. The result is backup/builtin.weights.
set -eu
data=$1 backbone=$2 yolox=$3 detr=$4
mkdir -p backup

# stage NAME START SEED TEACHER_CFG TEACHER EDITS trains cfg/builtin.cfg with some edits by sed, from the weights START.
stage() {
    name=backup/$1 start=$2 clear=-clear
    [ -f "${name}_final.weights" ] && return
    [ -f "${name}_last.weights" ] && start=${name}_last.weights clear=
    sed "$6" cfg/builtin.cfg >"$name.cfg"
    ./darknet detector train "$data" "$name.cfg" "$start" $clear -seed "$3" -precision fp16 \
        -teacher "cfg/onnx/$4" -teacher_weights "$5"
}

# restart ITERATIONS BURN_IN prints the edits for a stage that starts from a trained model.
restart() {
    echo "s/^max_batches=.*/max_batches=$1/; s/^burn_in=.*/burn_in=$2/"
    echo 's/^learning_rate=.*/learning_rate=.001/; s/^zoom=.*/zoom=.7/'
}

# Blended pairs of images are new to the student, and the teacher has an answer for them too.
mixup='s/^mosaic=1/mixup=1/; s/^mosaic_share=.*/mosaic_share=.6/; s/^mosaic_until=.*/mosaic_until=.95/'

[ -f backup/start.weights ] || ./darknet convert cfg/onnx/imagenet.cfg "$backbone" backup/start -detector
stage mosaic backup/start.weights 0 yolox.cfg "$yolox" ''
stage mixup backup/mosaic_final.weights 1 yolox.cfg "$yolox" "$(restart 8400 200); $mixup"
stage detr_mixup backup/mixup_final.weights 2 detr.cfg "$detr" "$(restart 14347 100); $mixup"
stage detr_mosaic backup/detr_mixup_final.weights 3 detr.cfg "$detr" "$(restart 4660 100)"

# The mean of the last three stages' weights has a higher AP and fewer false alarms than any one of them.
[ -f backup/builtin.weights ] || ./darknet average cfg/builtin.cfg backup/builtin.weights \
    backup/mixup_final.weights backup/detr_mixup_final.weights backup/detr_mosaic_final.weights
