# The tests and docs/cfg.md. Included by the Makefile.
#
# make test             everything; `build/tests WORD...` then runs the C tests whose path or name has one of the words
# make test-sanitize    the C tests under ASan and UBSan, and those with threads under TSan
# make test-gpu GPU=1   the C tests of the GPU, plain and under compute-sanitizer; its racecheck takes many minutes
# make test-neon        the C tests of the NEON kernels, under qemu
# make test-platforms   the core tests on every other platform whose tools are installed; PLATFORMS=NAME picks some
# make test-coverage    the share of darknet.h's lines that the C tests run
# make fuzz             each fuzz target under libFuzzer, for FUZZ_SECONDS of a core; `make fuzz-cfg` runs one

TEST_SUPPORT = $(wildcard tests/support/*.c)
TEST_SOURCES = $(filter-out tests/bench/% tests/tools/%,$(wildcard tests/*/*.c))
TEST_OBJECTS = $(patsubst tests/%.c,$(BUILD)/test_objects/%.o,$(TEST_SOURCES))
NEON_CC ?= aarch64-linux-gnu-gcc
QEMU ?= qemu-aarch64

$(BUILD)/test_objects/%.o: tests/%.c $(wildcard tests/support/*.h tests/fuzz/*.h) $(NEEDS)
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(BUILD)/test_objects/fuzz/npy_reader.o: examples/cli/support/npy.c

$(BUILD)/tests: $(TEST_OBJECTS) $(LIBRARY)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

# The tests of the header's private parts include the implementation, so they are a program of their own. For time, it
# leaves out what they do not use.
INTERNAL_SWITCHES = $(addprefix -DDARKNET_NO_,TRAINING ONNX AVX512 AVX2)
INTERNAL_OBJECTS = $(BUILD)/test_objects/support/harness.o $(filter %/darknet_cuda.o,$(LIBRARY))
$(BUILD)/internal_tests: tests/tools/internal_tests.c $(INTERNAL_OBJECTS) $(NEEDS)
	$(COMPILE) -O0 $(INTERNAL_SWITCHES) $(LDFLAGS) $< $(INTERNAL_OBJECTS) $(LIBS) -o $@

$(BUILD)/cfg_reference: tests/tools/cfg_reference.c $(NEEDS)
	$(COMPILE) -O1 -Wno-unused-function $(LDFLAGS) $< -lm -o $@

# The command with MPI, for tests/cli/test_ranks.py, if MPI is installed.
$(BUILD)/darknet_mpi: examples/cli/support/training/mpi.c $(filter-out %/mpi.o,$(COMMAND)) $(LIBRARY)
	$(MPICC) -DDARKNET_MPI $(C_OPTIONS) $(LDFLAGS) $^ $(COMMAND_LIBS) -o $@

test-programs: all $(BUILD)/tests $(BUILD)/internal_tests $(BUILD)/cfg_reference \
               $(if $(shell command -v $(MPICC)),$(BUILD)/darknet_mpi)

test:
	@echo 'Building and running the tests, which takes a few minutes'
	@$(MAKE) --silent --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$$(getconf _NPROCESSORS_ONLN)) test-programs
	@DARKNET=$(abspath $(BIN)/darknet) BUILD=$(abspath $(BUILD)) STB=$(abspath $(STB)) \
	    OBJECT=$(abspath $(BUILD)/libdarknet.o) $(PYTHON) tests/run.py

docs: $(BUILD)/cfg_reference
	$< > $(BUILD)/cfg.md
	mv $(BUILD)/cfg.md docs/cfg.md

# The arguments with which make builds the test binary for the CPU alone, in the subfolder $(1).
variant = --no-print-directory GPU=0 DEBUG=0 BUILD=$(BUILD)/$(1) BIN=$(BUILD)/$(1) STB=$(STB) $(BUILD)/$(1)/tests

test-sanitize: test-asan test-tsan

# stb's JPEG writer shifts bits out of an int, so that one check is off.
SANITIZED = -O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=shift-base -fno-sanitize-recover=all
test-asan: $(STB)/stb_image.h
	$(MAKE) $(call variant,asan) CFLAGS='$(SANITIZED)'
	ASAN_OPTIONS=allocator_may_return_null=1 $(BUILD)/asan/tests $(WORDS)

test-tsan: $(STB)/stb_image.h
	$(MAKE) $(call variant,tsan) CFLAGS='-O1 -g1 -fsanitize=thread' \
	    TEST_SOURCES='$(TEST_SUPPORT) $(wildcard tests/threads/*.c)'
	TSAN_OPTIONS=halt_on_error=1 $(BUILD)/tsan/tests

# Of the kernels, only those that this machine compiles count. build/coverage/darknet.h.gcov marks the lines.
test-coverage: $(STB)/stb_image.h
	$(MAKE) $(call variant,coverage) CC=gcc CFLAGS='-O1 -DDN__SANITIZED --coverage'
	rm -f $(BUILD)/coverage/libdarknet.gcda
	$(BUILD)/coverage/tests | tail -n 1
	gcov --stdout $(BUILD)/coverage/libdarknet.o | awk -F: '/^ +-: +0:Source:/ { is_header = $$4 ~ /darknet\.h$$/ } \
	    is_header { print > "$(BUILD)/coverage/darknet.h.gcov" } \
	    is_header && $$1 ~ /[0-9#]/ && $$2 > 0 { lines[$$2 + 0] += $$1 !~ /#/ } \
	    END { for (line in lines) { all++; run += lines[line] > 0 }; \
	          printf "%.1f%% of %d lines ran\n", 100 * run / all, all; exit run < .9 * all }'

# The inputs that are worth keeping, and those that failed, gather in build/fuzz/.
FUZZ_SECONDS ?= 900
FUZZ_TARGETS = $(patsubst tests/fuzz/fuzz_%.c,fuzz-%,$(wildcard tests/fuzz/fuzz_*.c))
LIBFUZZER = $(shell clang --print-runtime-dir)/libclang_rt.fuzzer_no_main*.a
FUZZED = -fsanitize=fuzzer-no-link -fsanitize-coverage-ignorelist=tests/fuzz/unwatched.txt -DLIBFUZZER
fuzz: $(FUZZ_TARGETS)
fuzzer: $(STB)/stb_image.h
	$(MAKE) $(call variant,fuzz) CC=clang CFLAGS='$(SANITIZED) $(FUZZED)' \
	    TEST_SOURCES='$(TEST_SUPPORT) $(wildcard tests/fuzz/*.c)' \
	    LIBS='$(filter-out %-i386.a,$(wildcard $(LIBFUZZER))) -lstdc++ -lm -pthread'
$(FUZZ_TARGETS): fuzz-%: fuzzer
	@mkdir -p $(BUILD)/fuzz/$*
	FUZZ_FOLDER=$(abspath $(BUILD)/fuzz/$*) FUZZ_SECONDS=$(FUZZ_SECONDS) $(BUILD)/fuzz/tests fuzz_$*.c

test-neon: $(STB)/stb_image.h
	$(MAKE) $(call variant,neon) CC=$(NEON_CC) LDFLAGS=-static
	$(QEMU) $(BUILD)/neon/tests _on_neon $(WORDS)

test-platforms: $(STB)/stb_image.h
	@BUILD=$(BUILD) STB=$(STB) $(PYTHON) tests/platforms.py $(PLATFORMS)

# racecheck gets no filter on kernel names: with one, it crashes in the kernels of cuBLAS that the filter leaves out.
test-gpu: $(BUILD)/tests $(BUILD)/internal_tests
	$< gpu
	$(BUILD)/internal_tests
	for tool in memcheck initcheck racecheck; do \
	    GPU_SANITIZER=1 compute-sanitizer --tool $$tool --report-api-errors no --error-exitcode 1 $< gpu || exit; \
	done

.PHONY: test test-programs test-gpu test-sanitize test-asan test-tsan test-neon test-platforms test-coverage
.PHONY: fuzz fuzzer $(FUZZ_TARGETS) docs
