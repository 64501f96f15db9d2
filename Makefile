GPU=0
CUBLAS=1
CUDNN=0
CUDNN_HALF=0
NCCL=0
MPI=0
OPENCV=0
AVX=0
OPENMP=0
LIBSO=0
ZED_CAMERA=0
USE_CPP=0
DEBUG=0
LIBJPEG=1
LEGACY=alexeyab

# make              the darknet command, libdarknet.so, libdarknet.a, and the examples in build/
# make demo         finds a person in a sample image with the built-in model
# make GPU=1        with darknet_cuda.cu and cuBLAS; add CUDNN=1 for cuDNN, or CUDNN_HALF=1 for cuDNN and fp16 by default.
#                   NVCC names the compiler, ARCH replaces its -gencode options, and CUBLAS=0 leaves cuBLAS out
# make NCCL=1       with GPU=1: several GPUs sum their gradients with NCCL, and not through the host
# make MPI=1        a command that mpirun can start several times; MPICC names the compiler's wrapper
# make LIBJPEG=0    a command that reads and writes JPEG with stb, even if libjpeg-turbo is installed
# make LEGACY=hank  libdarknet.so's old functions with the structs of another fork: alexeyab, pjreddie or hank
# make install      into PREFIX, by default /usr/local, under DESTDIR. Repeat the switches of the build
# make test         the tests, which end in "N passed, N failed, N skipped"
# make bench        times the CPU backend beside OpenVINO, ONNX Runtime, ncnn and OpenCV
# make bench-gpu    with GPU=1: times the GPU beside PyTorch
# make docs         docs/cfg.md, from the declarations in darknet.h

BUILD ?= build
BIN ?= .
CFLAGS ?= -O2
NVCC ?= $(firstword $(shell command -v nvcc) /usr/local/cuda/bin/nvcc)
PYTHON ?= python3
MPICC ?= mpicc
# Compiles the two programs that run during the build. It differs from CC when cross-compiling.
HOST_CC ?= $(if $(shell command -v cc),cc,$(CC))
COMMAND_CC = $(if $(filter 1,$(MPI)),$(MPICC) -DDARKNET_MPI,$(CC))

# Upstream's other switches are accepted, and say what replaces them.
OPENCV_NOTE = image formats, mosaic and charts are built in; video and its window use the programs ffmpeg and ffplay
AVX_NOTE = AVX2 and AVX-512 are always built, and chosen at run time
OPENMP_NOTE = every core is always used; the command's -threads sets a limit
LIBSO_NOTE = libdarknet.so is always built
ZED_CAMERA_NOTE = there is no camera code; pass the SDK's frames to dn_detect
USE_CPP_NOTE = C++ programs include darknet.h and link the library as they are
$(foreach switch,OPENCV AVX OPENMP LIBSO ZED_CAMERA USE_CPP, \
    $(if $(filter 1,$($(switch))),$(info $(switch)=1 changes nothing: $($(switch)_NOTE).)))

LAYOUT_alexeyab = DN_LEGACY_ALEXEYAB
LAYOUT_pjreddie = DN_LEGACY_PJREDDIE
LAYOUT_hank = DN_LEGACY_HANK
LAYOUT := $(or $(LAYOUT_$(LEGACY)),$(error LEGACY is "$(LEGACY)", but must be alexeyab, pjreddie or hank))

ifeq ($(DEBUG),1)
override CFLAGS += -O0 -g
endif
C_OPTIONS = -std=c11 -Wall -Wextra -I. -isystem $(STB) $(CPPFLAGS) $(CFLAGS) -pthread
COMPILE = $(CC) $(C_OPTIONS)
LIBS = -lm -pthread
LIBRARY = $(BUILD)/libdarknet.o
COMMAND_FILES = $(wildcard examples/cli/*.[ch] examples/cli/*/*.[ch] examples/cli/*/*/*.[ch])
COMMAND_HEADERS = $(filter %.h,$(COMMAND_FILES))
COMMAND = $(patsubst examples/%.c,$(BUILD)/%.o,$(filter %.c,$(COMMAND_FILES))) $(BUILD)/cli/builtin.o $(BUILD)/cli/page.o
COMMAND += $(BUILD)/cli/cfgs.o
PARSERS = $(BUILD)/parsers
COMMAND_LIBS = @$(PARSERS)/libs $(LIBS)
EXAMPLES = $(BUILD)/detect $(BUILD)/classify $(BUILD)/train
LINKED_EXAMPLES = $(addprefix $(BUILD)/,writer segmenter regressor tagger super nightmare tailor camera)
LINKED_EXAMPLES += $(addprefix $(BUILD)/,isegmenter captcha art lsd go)
# Built if there is a C++ compiler. A CC of your own, such as a cross-compiler, needs its CXX named too.
HAS_CXX := $(and $(shell command -v $(CXX)),$(filter default,$(origin CC))$(filter-out default,$(origin CXX)))

ifeq ($(GPU),1)
# The libraries must be nvcc's own, whatever the environment says. It may be behind a script, so ask it where it is.
NVCC_FOLDER := $(shell $(NVCC) --dryrun -E darknet_cuda.cu 2>&1 | sed -n 's/.* _HERE_=//p')
CUDA_HOME := $(abspath $(dir $(realpath $(NVCC_FOLDER)/nvcc))..)
CUDA_LIBS = $(wildcard $(CUDA_HOME)/lib64 $(CUDA_HOME)/lib)
ifeq ($(origin ARCH),undefined)
ARCH := $(shell mkdir -p $(BUILD) && $(HOST_CC) examples/packaging/gpu_architectures.c -o $(BUILD)/gpu_architectures && \
                $(BUILD)/gpu_architectures '$(NVCC)')
$(if $(ARCH),,$(error GPU=1 found no architecture to build for))
endif
USE_CUDNN = $(filter 1,$(CUDNN) $(CUDNN_HALF))
USE_NCCL = $(filter 1,$(NCCL))
# conda puts the libraries' headers beside the toolkit, but not where nvcc looks.
CUDA_SWITCHES = -I$(CUDA_HOME)/include $(if $(filter 1,$(CUBLAS)),-DDARKNET_CUBLAS) $(if $(USE_CUDNN),-DDARKNET_CUDNN) \
                $(if $(filter 1,$(CUDNN_HALF)),-DDARKNET_HALF) $(if $(USE_NCCL),-DDARKNET_NCCL)
CUDA_COMPILE = $(NVCC) -O2 -I. --threads 0 -Wno-deprecated-gpu-targets $(ARCH) $(CUDA_SWITCHES) -Xcompiler -fPIC,-Wall,-Wextra $(NVCCFLAGS)
C_OPTIONS += -DDARKNET_GPU
LIBRARY += $(BUILD)/darknet_cuda.o
LIBS += $(foreach folder,$(CUDA_LIBS),-L$(folder) -Wl,-rpath,$(folder))
LIBS += $(if $(USE_CUDNN),-lcudnn) $(if $(USE_NCCL),-lnccl) -lcudart_static -lstdc++ -ldl -lrt
endif

all: $(BIN)/darknet $(BIN)/libdarknet.so $(BIN)/libdarknet.a $(EXAMPLES) $(LINKED_EXAMPLES) $(if $(HAS_CXX),$(BUILD)/crops)

$(BIN)/darknet: $(COMMAND) $(LIBRARY)
	$(COMMAND_CC) $(CFLAGS) $(LDFLAGS) $^ $(COMMAND_LIBS) -o $@

$(BIN)/libdarknet.so: $(LIBRARY) $(BUILD)/legacy.o
	$(CC) -shared $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

$(BIN)/libdarknet.a: $(LIBRARY)
	rm -f $@
	$(AR) rcs $@ $^

# stb: the system's, or else three headers fetched into the build folder. STB=FOLDER names your own.
STB ?= $(firstword $(patsubst %/stb_image.h,%,$(wildcard $(addsuffix /stb_image.h, \
         /usr/include/stb /usr/local/include/stb /opt/homebrew/include/stb))) $(BUILD)/stb)
STB_COMMIT = f58f558c120e9b32c217290b80bad1a0729fbb2c
STB_HEADERS = stb_truetype.h stb_image_write.h stb_image.h

# From Debian's package, with lists of our own so that no root is needed; elsewhere from stb's repository.
$(BUILD)/stb/stb_image.h: $(if $(wildcard $(BUILD)/stb/stb_truetype.h),,FORCE)
	@rm -rf $(@D) && mkdir -p $(@D)/fetch/lists/partial
	@cd $(@D)/fetch && apt="apt-get -qq -o Dir::State::Lists=$$PWD/lists -o Dir::Cache=$$PWD -o Debug::NoLocking=1" && \
	if { apt-get -qq download libstb-dev || { $$apt update && $$apt download libstb-dev; }; } >/dev/null 2>&1; then \
	    dpkg-deb -x libstb-dev*.deb . && cp $(addprefix usr/include/stb/,$(STB_HEADERS)) .; \
	else \
	    for header in $(STB_HEADERS); do \
	        url=https://raw.githubusercontent.com/nothings/stb/$(STB_COMMIT)/$$header; \
	        curl -fsSLO $$url || wget -q $$url || break; \
	    done; \
	fi; \
	mv $(STB_HEADERS) .. || { echo "Put $(STB_HEADERS) into a folder, and run make STB=FOLDER"; exit 1; }
	@rm -rf $(@D)/fetch

# What a switch affects is rebuilt when it changes.
NEEDS = darknet.h $(BUILD)/flags $(STB)/stb_image.h
$(BUILD)/flags: FLAGS = $(COMPILE) $(LDFLAGS)
$(BUILD)/cuda_flags: FLAGS = $(CUDA_COMPILE) $(LIBS)
$(BUILD)/layout: FLAGS = $(LAYOUT)
$(BUILD)/command_cc: FLAGS = $(COMMAND_CC)
$(BUILD)/flags $(BUILD)/cuda_flags $(BUILD)/layout $(BUILD)/command_cc: FORCE
	@mkdir -p $(BUILD)/cli $(BIN)
	@echo '$(FLAGS)' | cmp -s - $@ || echo '$(FLAGS)' > $@

$(BUILD)/libdarknet.o: examples/libdarknet.c $(NEEDS)
	$(COMPILE) -fPIC -Wno-unused-function -c $< -o $@

$(BUILD)/legacy.o: examples/legacy.c $(NEEDS) $(BUILD)/layout
	$(COMPILE) -DDARKNET_LEGACY=$(LAYOUT) -fPIC -c $< -o $@

$(BUILD)/darknet_cuda.o: darknet_cuda.cu darknet.h $(BUILD)/cuda_flags
	$(CUDA_COMPILE) -c $< -o $@

$(BUILD)/cli/%.o: examples/cli/%.c $(COMMAND_HEADERS) $(NEEDS)
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

# libyaml, expat and cJSON: the system's, or else fetched into the build folder. The compiler reads their flags from files.
$(PARSERS)/cflags: FORCE
	@CC='$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS)' LIBJPEG=$(LIBJPEG) sh examples/packaging/find_parsers.sh $(@D)

PARSER_USERS = $(filter $(BUILD)/cli/support/datasets/% %/jpeg.o,$(COMMAND))
$(PARSER_USERS): $(BUILD)/%.o: examples/%.c $(COMMAND_HEADERS) $(NEEDS) $(PARSERS)/cflags
	@mkdir -p $(@D)
	$(COMPILE) @$(PARSERS)/cflags -c $< -o $@

$(filter %/mpi.o,$(COMMAND)): $(filter %/mpi.c,$(COMMAND_FILES)) $(COMMAND_HEADERS) $(NEEDS) $(BUILD)/command_cc
	@mkdir -p $(@D)
	$(COMMAND_CC) $(C_OPTIONS) -c $< -o $@

$(BUILD)/embed_files: examples/packaging/embed_files.c
	@mkdir -p $(@D)
	$(HOST_CC) $< -o $@

# The built-in model, the cfgs of `darknet get` and the parts of the report's page, as C arrays.
$(BUILD)/cli/builtin.c: cfg/builtin.cfg cfg/builtin.weights
$(BUILD)/cli/cfgs.c: cfg/coco.names $(patsubst %,cfg/yolo%.cfg,v3 v3-tiny v4 v4-tiny v7-tiny)
$(BUILD)/cli/page.c: examples/cli/support/report/report.css examples/cli/support/report/report.js
$(BUILD)/cli/builtin.c $(BUILD)/cli/cfgs.c $(BUILD)/cli/page.c: $(BUILD)/embed_files
	@mkdir -p $(@D)
	$(BUILD)/embed_files $@ $(filter-out %/embed_files,$^)

$(BUILD)/cli/builtin.o $(BUILD)/cli/cfgs.o $(BUILD)/cli/page.o: %.o: %.c $(NEEDS)
	$(COMPILE) -c $< -o $@

# These can be compiled alone too, but it is much quicker to tell the header that its implementation exists.
$(EXAMPLES): $(BUILD)/%: examples/%.c examples/toy.h $(LIBRARY) $(NEEDS)
	$(COMPILE) -DDN__IMPLEMENTED $(LDFLAGS) $< $(LIBRARY) $(LIBS) -o $@

$(LINKED_EXAMPLES): $(BUILD)/%: examples/%.c $(wildcard examples/*.h) $(LIBRARY) $(NEEDS)
	$(COMPILE) $(LDFLAGS) $< $(LIBRARY) $(LIBS) -o $@

$(BUILD)/crops: examples/crops.cpp $(LIBRARY) $(NEEDS)
	$(CXX) -std=c++17 -Wall -Wextra -I. $(CPPFLAGS) $(CFLAGS) $(CXXFLAGS) $(LDFLAGS) $< $(LIBRARY) $(LIBS) -o $@

include examples/demo.mk
include examples/web/web.mk
include examples/packaging/install.mk
include tests/bench/bench.mk

clean:
	rm -rf $(BUILD) $(BIN)/darknet $(BIN)/libdarknet.so $(BIN)/libdarknet.a

include tests/tests.mk

.PHONY: all clean FORCE
