/* Small models in the language of onnx_text.h, which between them use each importer and each decoder. Any [onnx] cfg
 * follows the model. */
#ifndef TESTS_ONNX_SEEDS_H
#define TESTS_ONNX_SEEDS_H

#define MAP "in x 1 4 4 6\n"
#define IMAGE "in x n 3 h w\n"
#define CFG "[onnx]\nwidth=16\nheight=16\ncolours=bgr\nstd=255\nfit=letterbox\n"
#define LEVEL(channels) "a = Conv x <" channels ",3,2,2> <" channels "> strides=[8,8]\n"
#define ROWS(channels) LEVEL(channels) "b = Reshape a [0,0,-1]\nrows = Transpose b perm=[0,2,1]\n"
#define NAMES "meta names {0:'a',1:\"\\u00e9\\\"\"}\nmeta stride 8\nmeta imgsz [16,16]\n"
/* The end of a YOLOv8 export with two classes, two bins and six further values. */
#define YOLOV8                                                                                                         \
    IMAGE NAMES LEVEL(                                                                                                 \
        "8") "b = Conv a <2,8,1,1>\nc = Conv a <6,8,1,1>\nd = Reshape b [0,2,-1]\ne = Reshape c [0,6,-1]\n"            \
             "h = Reshape a [0,8,-1]\nf = Reshape h [0,4,2,-1]\ng = Transpose f perm=[0,2,1,3]\ni = Softmax g "        \
             "axis=1\n"                                                                                                \
             "j = Conv i <1,2,1,1>\nk = Reshape j [0,4,-1]\nboxes = Add k 1.\nscores = Sigmoid d\n"

/* clang-format off */
static const char *const onnx_seeds[] = {
    MAP "a = Conv x <8,4,3,3> <8> pads=[1,1,1,1]\nb = Sigmoid a\nc = Mul a b\nd,e = Split c [4,4] axis=1\nf = Add e x\n"
        "g = MaxPool f kernel_shape=[3,3] pads=[1,1,1,1]\ny = Concat d f g axis=1\nout y",
    MAP "a = Pad x [0,0,1,1,0,0,1,0]\nb = Conv a <4,1,3,3> group=4 strides=[2,2]\nc = Clip b 0. 6.\n"
        "d = BatchNormalization c <4> <4> <4> <4>\ne = GlobalAveragePool d\nf = HardSigmoid e\ny = Mul x f\nout y",
    MAP "a = Slice x [0,0] [9,9] [2,3] [2,2]\nb = Slice x [1,0] [9,9] [2,3] [2,2]\nc = Slice x [0,1] [9,9] [2,3] [2,2]\n"
        "d = Slice x [1,1] [9,9] [2,3] [2,2]\ne = Concat a b c d axis=1\ny = Conv e <2,16,1,1>\nout y",
    MAP "a = Concat x x axis=1\nb = Reshape a [1,2,4,4,6]\nc = Transpose b perm=[0,2,1,3,4]\nd = Reshape c [1,8,4,6]\n"
        "e,f = Split d axis=1\ny = Conv f <2,4,1,1> pads=[2,0,0,1]\nz = LRN e size=3\nout y z",
    MAP "a = ConvTranspose x <4,2,2,2> <2> strides=[2,2]\nb = ConvTranspose a <2,1,3,3> <2> group=2 auto_pad=SAME_UPPER\n"
        "y = AveragePool b kernel_shape=[3,2] ceil_mode=1 count_include_pad=1 pads=[1,0,1,0] strides=[2,2]\nout y",
    MAP "a = Resize x _ [1.,1.,2.,2.]\nb = Resize a _ _ [1,4,3,5] mode=cubic antialias=1\n"
        "y = Resize b _ [2.] axes=[3] mode=linear coordinate_transformation_mode=align_corners\nout y",
    "opset 9\nin x 2 3 5\na = Upsample x [1.,1.,2.]\nb = Pad a pads=[0,1,2,0,-1,1] mode=reflect\nc = Softmax b\n"
        "d = Conv c <2,3,3> dilations=[2]\ny,i = TopK d k=2\nz = Slice y starts=[1] ends=[9] axes=[1]\nout z i",
    MAP "a = SpaceToDepth x blocksize=2\nb = DepthToSpace a blocksize=2 mode=CRD\nc = Tile b [1,1,2,1]\n"
        "d = Unsqueeze c [0]\ne = Expand d [2,1,1,1,1]\nf = Squeeze e [1]\ng = Flatten f\ny = Trilu g 1\nout y",
    MAP "a = Transpose x perm=[0,1,3,2]\nb = MatMul x a\nc = Mul b .5\nd = Softmax c\ne = MatMul d x\n"
        "f = LayerNormalization e <6> <6>\ng = MatMul f <6,3>\nh = Flatten g\ny = Gemm h <2,48> <2> transB=1\nout y",
    "opset 23\nin x 1 3 4\nin m 3 3\nb = Greater m .5\na = Attention x x x b q_num_heads=2 kv_num_heads=2\n"
        "c = Einsum a x equation=b...d,bjd->b...j\nd = MatMul c <3>\ny = CumSum d 1 reverse=1\nout y",
    MAP "a = InstanceNormalization x <4> <4>\nb = GroupNormalization a <4> <4> num_groups=2\nc = LpNormalization b p=1\n"
        "d = LogSoftmax c axis=1\ne = ReduceLogSumExp d axes=[2] keepdims=0\ny = ReduceMax e axes=[-1,0]\nout y",
    MAP "a = Gelu x\nb = PRelu a <4,1,1>\nc = Mod b 2.\nd = Pow c 2\ne = Mean d x x\nf = IsInf e\ng = Where f x 1.\n"
        "h = Cast g to=7\ni = Div h 2\nj = Dropout i\ny = CastLike j x\nz = Sub 1. x\nout y z",
    MAP "a = QuantizeLinear x .1 <u>\nb = DequantizeLinear a .1 <u>\nw = DequantizeLinear <u2,4,1,1> <2> <u2> axis=0\n"
        "c = Conv b w\nd,s,z = DynamicQuantizeLinear c\ne = ConvInteger d <u3,2,1,1> z <u>\nf = Cast e to=1\n"
        "y = Mul f s\nv = MatMulInteger a <u6,2>\nout y v",
    MAP "a = ArgMax x axis=1 select_last_index=1\nb = GatherElements x a axis=1\nc = Gather b [3,0,-1] axis=2\n"
        "d = GatherND c [0,0]\ne = ScatterND d [1] <6>\nf = GridSample x <1,2,3,2> padding_mode=reflection\nout e f",
    "in x 1 3 h w\na = Shape x\nb = Gather a 2\nc = Range 0 b 1\nd = Cast c to=1\ne = ConstantOfShape a value=<1>\n"
        "f = Size x\ng = Greater f 9\ni = If g then_branch={e} else_branch={x}\ny = Add i d\nz = Mul y x\nout z\n"
        CFG "decoder=classifier\nactivation=softmax",
    "in x 1 5 4\nin s 1 2 5\na = NonMaxSuppression x s [3] [.5] [.1]\nb = Gather a 2 axis=1\ny = Gather x b axis=1\n"
        "c = NonZero x\nd = Shape c\nz = Reshape c d\nout y z",
    "in x 2 16 16 3\nin size 2 2\nt = Transpose x perm=[0,3,1,2]\na = Conv t <4,3,1,1>\nb = GlobalMaxPool a\n"
        "c = Flatten b\ny = Concat c size axis=1\nout y\n" CFG "decoder=classifier\nresize=pillow\nmean=1,2,3",
    YOLOV8 "y = Concat boxes scores axis=1\nout y\nmeta task detect",
    YOLOV8 "y = Concat boxes scores e axis=1\nout y\nmeta task pose\nmeta kpt_shape [2,3]",
    YOLOV8 "y = Concat boxes scores e axis=1\np = Conv x <6,3,1,1> strides=[4,4]\nout y p\nmeta task segment",
    YOLOV8 "r = Slice e [0] [1] [1]\ny = Concat boxes scores r axis=1\nout y\nmeta task obb",
    YOLOV8 "p = Concat boxes scores axis=1\ny,t = TopK p [2]\nout y\nmeta task detect",
    YOLOV8 "p = Concat boxes scores axis=1\nq = Transpose p perm=[0,2,1]\nr,s = Split q [4,2] axis=2\n"
        "t = Greater s .3\nu = NonZero t\nv = NonMaxSuppression r scores [5] [.6]\nout v u\nmeta task detect",
    IMAGE LEVEL("15") "out a\n" CFG "decoder=yolov8\nclasses=1\ntask=pose\nkeypoints=2,3",
    IMAGE NAMES ROWS("7") "shaped rows n cells 7",
    IMAGE ROWS("7") "out rows\n" CFG "decoder=yolox\nstrides=8\nnms=diou",
    IMAGE ROWS("7") "out rows\n" CFG "decoder=table\nclasses=3\ntask=obb\nbox_format=cxcywh",
    IMAGE ROWS("7") "out rows\n" CFG "decoder=boxes\nbox_format=yxyx\nactivation=softmax\nbackground=last\nclip=1",
    IMAGE ROWS("6") "box,s,label = Split rows [4,1,1] axis=2\nout label box s\n" CFG "decoder=boxes\nclasses=2",
    IMAGE ROWS("6") "p,q = Split rows [4,2] axis=2\nout q\n" CFG "decoder=boxes\nboxes=p\nscores=q\nbox_units=fractions",
    IMAGE ROWS("11") "p,q = Split rows [3,8] axis=2\nout p q\n" CFG "decoder=nanodet\nbins=2",
    IMAGE ROWS("11") "out rows\n" CFG "decoder=nanodet\nbins=2\ncell_offset=0\nactivation=sigmoid",
    IMAGE LEVEL("7") "out a\n" CFG "decoder=fastestdet\nbest_class_only=1\nmax_detections=2",
    IMAGE LEVEL("14") "out a\n" CFG "decoder=anchors\nclasses=2\n[head]\nanchors=3,4,5,6\n[head]\noutput=a\n"
        "kind=region\nanchors=1,2\nsoftmax=1",
    IMAGE LEVEL("7") "out a\n" CFG "decoder=anchors\nclasses=2\n[head]\nkind=detection\nanchors=1,1",
    IMAGE "a = Conv x <24,3,3,3> <24> strides=[4,4] pads=[1,1,1,1]\nb = Reshape a [0,2,12,-1]\n"
        "q,k,v = Split b [4,4,4] axis=2\nt = Transpose q perm=[0,1,3,2]\nc = MatMul t k\ns = Mul c .5\nd = Softmax s\n"
        "e = Transpose d perm=[0,1,3,2]\nf = MatMul v e\ng = Reshape f [0,8,4,4]\nh = Conv g <7,8,1,1>\nout h\n"
        CFG "decoder=fastestdet",
    IMAGE "a = Conv x <4,3,1,1> strides=[8,8]\nb = Conv a <8,4,1,1>\nc = Conv a <2,4,1,1>\nd = Concat b c axis=1\n"
        "y = Reshape d [0,10,1,-1]\nout y\n" CFG "decoder=anchor_free\nbins=2\nstrides=8\nmean=9,8,7",
    "in x 1 3 32 32\na = Conv x <4,3,3,3> strides=[8,8] pads=[1,1,1,1]\nb = Relu a\nc = GlobalAveragePool b\n"
        "d = Sigmoid c\ne = Mul b d\nf = Add e a\ng = MaxPool f kernel_shape=[2,2] strides=[2,2]\nh,i = Split g axis=1\n"
        "j = Concat i g h axis=1\nk = Conv j <6,8,1,1> strides=[2,2]\nl = Flatten k\ny = Gemm l <3,6> <3> transB=1\n"
        "out y\n[onnx]\ndecoder=classifier\ncolours=rgb\nstd=58\nfit=crop\nmean=9,8,7",
};
/* clang-format on */

enum { CONVERTIBLE_SEEDS = 3 }; /* the last ones become cfgs */

#endif
