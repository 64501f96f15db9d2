# make install and make uninstall. Included by the Makefile; install.cmake installs the same files.

PREFIX ?= /usr/local
LIBDIR ?= lib

VERSION := $(shell sed -n 's/^.define DN_VERSION "\(.*\)"/\1/p' darknet.h)
# Structs grow when the second number does, and a program must not meet a library with other structs than its own.
SONAME = libdarknet.so.$(basename $(VERSION))
# macOS looks for a library only where its name says.
SONAME_OPTION = -Xlinker $(if $(filter Darwin,$(shell uname)),-install_name -Xlinker $(PREFIX)/$(LIB_IN_PREFIX)/,-soname=)

INSTALLED = $(DESTDIR)$(PREFIX)
INSTALLED_STB = stb_image.h stb_image_write.h
LIB_IN_PREFIX = $(patsubst $(PREFIX)/%,%,$(LIBDIR))
INSTALLED_LIB = $(INSTALLED)/$(LIB_IN_PREFIX)
LIB_TO_INCLUDE = $(subst / ,/,$(foreach folder,$(subst /, ,$(LIB_IN_PREFIX)),../) include)
FILL_IN = sed 's|@VERSION@|$(VERSION)|; s|@LIB_TO_INCLUDE@|$(LIB_TO_INCLUDE)|; s|@LIBS@|$(LIBS)|'
CMAKE_PACKAGE = $(BUILD)/darknet-config.cmake $(BUILD)/darknet-config-version.cmake
MODEL_FILES = $(wildcard cfg/*.cfg cfg/*.data cfg/*.names cfg/builtin.weights)
ONNX_CFGS = $(wildcard cfg/onnx/*.cfg)

# Only this one has a SONAME. The libdarknet.so beside the command has none, so that it works wherever it is copied.
$(BUILD)/libdarknet.so.$(VERSION): $(LIBRARY) $(BUILD)/legacy.o
	$(CC) -shared $(SONAME_OPTION)$(SONAME) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

$(BUILD)/darknet.pc $(CMAKE_PACKAGE): $(BUILD)/%: examples/packaging/%.in FORCE
	@mkdir -p $(@D) && rm -f $@ && $(FILL_IN) $< > $@

install: $(BIN)/darknet $(BIN)/libdarknet.a $(BUILD)/libdarknet.so.$(VERSION) $(BUILD)/darknet.pc $(CMAKE_PACKAGE)
	$(if $(filter /%,$(LIB_IN_PREFIX)),$(error LIBDIR must lie inside PREFIX, as lib64 does))
	umask 022 && mkdir -p "$(INSTALLED)/bin" "$(INSTALLED)/include/darknet" "$(INSTALLED_LIB)/pkgconfig" \
	    "$(INSTALLED_LIB)/cmake/darknet" "$(INSTALLED)/share/darknet/cfg/onnx" "$(INSTALLED)/share/doc/darknet/docs"
	install -m 755 $(BIN)/darknet "$(INSTALLED)/bin"
	install -m 644 darknet.h "$(INSTALLED)/include"
	install -m 644 $(addprefix $(STB)/,$(INSTALLED_STB)) "$(INSTALLED)/include/darknet"
	install -m 644 $(BIN)/libdarknet.a $(BUILD)/libdarknet.so.$(VERSION) "$(INSTALLED_LIB)"
	ln -sf libdarknet.so.$(VERSION) "$(INSTALLED_LIB)/$(SONAME)"
	ln -sf $(SONAME) "$(INSTALLED_LIB)/libdarknet.so"
	install -m 644 $(BUILD)/darknet.pc "$(INSTALLED_LIB)/pkgconfig"
	install -m 644 $(CMAKE_PACKAGE) "$(INSTALLED_LIB)/cmake/darknet"
	install -m 644 $(MODEL_FILES) "$(INSTALLED)/share/darknet/cfg"
	install -m 644 $(ONNX_CFGS) "$(INSTALLED)/share/darknet/cfg/onnx"
	install -m 644 README.md LICENSE "$(INSTALLED)/share/doc/darknet"
	install -m 644 docs/*.md "$(INSTALLED)/share/doc/darknet/docs"

uninstall:
	rm -f "$(INSTALLED)/bin/darknet" "$(INSTALLED)/include/darknet.h" "$(INSTALLED_LIB)/pkgconfig/darknet.pc" \
	    $(foreach file,$(INSTALLED_STB),"$(INSTALLED)/include/darknet/$(file)") \
	    $(foreach file,libdarknet.a libdarknet.so $(SONAME) libdarknet.so.$(VERSION),"$(INSTALLED_LIB)/$(file)") \
	    $(foreach file,$(notdir $(CMAKE_PACKAGE)),"$(INSTALLED_LIB)/cmake/darknet/$(file)") \
	    $(foreach file,$(MODEL_FILES) $(ONNX_CFGS),"$(INSTALLED)/share/darknet/$(file)") \
	    $(foreach file,README.md LICENSE $(wildcard docs/*.md),"$(INSTALLED)/share/doc/darknet/$(file)")

# Uses each package from outside the checkout. It compiles the library several times, and fetches stb and from PyPI.
test-packages: $(STB)/stb_image.h
	cd tests && STB=$(abspath $(STB)) $(PYTHON) -m unittest -v from_outside

.PHONY: install uninstall test-packages
