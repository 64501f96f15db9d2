# make demo finds the person in NASA's portrait of Eileen Collins, which is in the public domain and comes with
# scikit-image. Where that cannot be had, it runs the shapes example.
DEMO_IMAGE = $(BUILD)/astronaut.png

# The image arrives while the compiler works.
demo:
	@$(MAKE) --no-print-directory --silent $(if $(filter -j%,$(MAKEFLAGS)),,-j3) demo-image $(BIN)/darknet
	@if [ -s $(DEMO_IMAGE) ]; then \
	    echo $(BIN)/darknet detect $(DEMO_IMAGE) && $(BIN)/darknet detect $(DEMO_IMAGE) && \
	    echo "The drawn image is predictions.jpg. Now try one of your own."; \
	else \
	    echo "No image could be fetched, so a detector will learn to find shapes instead." && \
	    $(MAKE) --no-print-directory --silent $(BUILD)/train && $(BUILD)/train; \
	fi

demo-image:
	@[ -s $(DEMO_IMAGE) ] || { echo "Building darknet, and fetching an image"; \
	    PYTHON='$(PYTHON)' sh examples/demo_image.sh $(DEMO_IMAGE) >/dev/null 2>&1 || true; }

.PHONY: demo demo-image
