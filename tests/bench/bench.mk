# make bench times the CPU backend beside its peers. BENCH="..." passes options on; --help lists them.
# make bench-train shows only the training step.
# make bench-onnx shows only the ONNX models.
# make bench-throughput shows only the command on a folder and a video. JPEGS=FOLDER names the images, here and on the GPU.
# make bench-tracking shows only the tracker beside ByteTrack.
# make bench-ultralytics compares our results with those of Ultralytics' `predict`, on tiny models that it trains.
# make bench-gpu GPU=1 CUDNN_HALF=1 times the GPU beside PyTorch, and measures its memory.
# make bench-scale shows how time and memory grow with a job, and tries the refusals under a cap on both.
PEERS ?= $(BUILD)/peers
BENCH_TOOLS = $(BUILD)/bench/worker $(BUILD)/bench/train_worker $(BUILD)/bench/peak

$(PEERS)/installed: tests/bench/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet -r $<
	touch $@

$(BUILD)/bench/worker: tests/bench/worker.c tests/bench/worker.h $(NEEDS)
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) $< -lm -o $@

$(BUILD)/bench/train_worker $(BUILD)/bench/frames: $(BUILD)/bench/%: tests/bench/%.c tests/bench/worker.h $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) $< $(LIBRARY) $(LIBS) -o $@

$(BUILD)/bench/peak: tests/bench/peak.c
	@mkdir -p $(@D)
	$(COMPILE) -O2 -ffp-contract=fast $< -o $@

bench: $(BIN)/darknet $(BENCH_TOOLS) $(PEERS)/installed
	$(PEERS)/bin/python tests/bench/bench.py --darknet $(abspath $(BIN)/darknet) --tools $(BUILD)/bench $(BENCH)
	$(if $(BENCH),,@$(MAKE) --no-print-directory -j1 bench-throughput bench-tracking)

THROUGHPUT = $(PEERS)/bin/python tests/bench/throughput.py --darknet $(BIN)/darknet --tools $(BUILD)/bench \
             $(if $(JPEGS),--jpegs '$(JPEGS)')
bench-throughput: $(BIN)/darknet $(BUILD)/bench/frames $(PEERS)/installed
	$(THROUGHPUT) $(BENCH)

bench-tracking: $(BIN)/libdarknet.so $(PEERS)/installed
	$(PEERS)/bin/python tests/bench/tracking.py $(abspath $<) $(BENCH)

bench-train: $(BIN)/darknet $(BUILD)/bench/train_worker $(PEERS)/installed
	$(PEERS)/bin/python tests/bench/training.py --darknet $(abspath $(BIN)/darknet) --tools $(BUILD)/bench $(BENCH)

bench-onnx: override BENCH += --tables onnx
bench-onnx: bench

bench-ultralytics: $(BIN)/libdarknet.so $(PEERS)/installed
	DARKNET_LIBRARY=$(abspath $<) PYTHONPATH=examples/python \
	    $(PEERS)/bin/python tests/bench/against_ultralytics.py $(BUILD)/ultralytics $(BENCH)

bench-gpu: $(BIN)/darknet $(BUILD)/bench/frames $(PEERS)/installed
	$(PEERS)/bin/python tests/bench/gpu.py --darknet $(BIN)/darknet $(BENCH)
	$(THROUGHPUT) --gpu

bench-scale: $(BUILD)/tests
	$(PYTHON) tests/bench/scale.py $(abspath $<)

.PHONY: bench bench-throughput bench-tracking bench-train bench-onnx bench-ultralytics bench-gpu bench-scale
