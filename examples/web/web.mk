# make web builds a page that finds objects in the browser, as build/web/index.html. It needs Emscripten.
EMCC ?= emcc
WEB = $(BUILD)/web

web: $(WEB)/index.html $(WEB)/detector.js

$(WEB)/model.h: $(BIN)/darknet
	@mkdir -p $(@D)
	$(BIN)/darknet embed $@

# SINGLE_FILE puts the WebAssembly inside the script, so that the page needs no server. NODE_PATH lets Debian's
# Emscripten find its modules under any Node.js.
$(WEB)/detector.js: examples/web/detector.c $(WEB)/model.h darknet.h
	NODE_PATH=$$NODE_PATH:/usr/share/nodejs \
	$(EMCC) -O2 -msimd128 -Wall -Wextra -I. -I$(WEB) $< -o $@ -sSINGLE_FILE -sMODULARIZE -sEXPORT_NAME=loadDetector \
	    -sALLOW_MEMORY_GROWTH -sENVIRONMENT=web -sEXPORTED_FUNCTIONS=_detect,_malloc,_free \
	    -sEXPORTED_RUNTIME_METHODS=UTF8ToString,HEAPU8

$(WEB)/index.html: examples/web/index.html
	@mkdir -p $(@D)
	cp $< $@

.PHONY: web
