#!/bin/sh
# train_builtin.sh OBJ.data MOBILENETV4.onnx YOLOX_NANO.onnx trains the built-in model, from the top of the checkout.
# docs/builtin.md says where those files come from. OBJ.data has no `backup` line, so checkpoints go into backup/.
# Run it again to resume. The result is backup/mixup_final.weights.
set -eu
data=$1 backbone=$2 teacher=$3
mkdir -p backup

# stretch NAME START SEED EDITS trains cfg/builtin.cfg with some edits by sed, from the weights START.
stretch() {
    name=backup/$1 start=$2 clear=-clear
    [ -f "${name}_final.weights" ] && return
    [ -f "${name}_last.weights" ] && start=${name}_last.weights clear=
    sed "$4" cfg/builtin.cfg >"$name.cfg"
    ./darknet detector train "$data" "$name.cfg" "$start" $clear -seed "$3" -precision fp16 \
        -teacher cfg/onnx/yolox.cfg -teacher_weights "$teacher"
}

[ -f backup/start.weights ] || ./darknet convert cfg/onnx/imagenet.cfg "$backbone" backup/start -detector
stretch mosaic backup/start.weights 0 ''

# Blended pairs of images are new to the student, and the teacher has an answer for them too.
stretch mixup backup/mosaic_final.weights 1 's/^max_batches=.*/max_batches=8400/; s/^burn_in=.*/burn_in=200/
    s/^learning_rate=.*/learning_rate=.001/; s/^zoom=.*/zoom=.7/
    s/^mosaic=1/mixup=1/; s/^mosaic_share=.*/mosaic_share=.6/; s/^mosaic_until=.*/mosaic_until=.95/'
