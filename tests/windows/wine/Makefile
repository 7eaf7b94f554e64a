# Builds vdiscope and Telegraf for Windows on Debian, and runs tests/windows on them under Wine.
# `make test-windows` calls it from the project's root. All that it makes is in build/windows.

SHELL := bash
.SHELLFLAGS := -o pipefail -c
HERE := tests/windows/wine
OUT := $(CURDIR)/build/windows
PIP := .venv/bin/pip
RUST_VERSION := 1.95.0
# Newer than the wheel's tag, so that the run shows one wheel serving another version.
PYTHON_VERSION := 3.12
TESTS ?= tests/windows

export WINEPREFIX := $(OUT)/prefix
export WINEDEBUG := -all
export WINEPATH := Z:$(OUT)/python;Z:$(OUT)/python/Scripts;Z:$(OUT)/python/Library/bin;Z:$(OUT)/bin
# Wine's own C runtime lacks parts that numpy calls. Without mscoree and mshtml it fetches neither Mono nor Gecko,
# and without its debugger a crash ends the process. Its desktop would inherit a command's pipes and hold them open.
export WINEDLLOVERRIDES := ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b;mscoree,mshtml,winedbg.exe,explorer.exe,winemenubuilder.exe=d

.PHONY: test install wheel telegraf packages
.DELETE_ON_ERROR:

# Under Wine, Python cannot start with a file as one of its standard streams, so it gets pipes.
test: install telegraf
	true | wine python -P -m pytest --confcutdir tests/windows -p no:cacheprovider $(TESTS) 2>&1 | cat; \
		status=$$?; wineserver --kill; exit $$status

install: wheel $(OUT)/prefix/.ready $(OUT)/python/.libraries
	true | wine python -P -m pip install --quiet --no-index --no-deps --force-reinstall build/windows/dist/*.whl 2>&1 | cat

# Cargo compiles again only what has changed. Setuptools names the extension as on Linux, so it is renamed.
wheel: $(OUT)/rust/.ready $(OUT)/python/.ready | packages
	rm -rf $(OUT)/setuptools $(OUT)/dist
	PATH="$(OUT)/rust/bin:$$PATH" DIST_EXTRA_CONFIG=$(HERE)/setuptools.cfg \
		CARGO_TARGET_DIR=$(OUT)/cargo CARGO_BUILD_TARGET=x86_64-pc-windows-gnu \
		RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_unwind \
		CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc PYO3_CROSS_LIB_DIR=$(OUT)/python/libs \
		$(PIP) wheel --quiet --no-build-isolation --no-deps --wheel-dir $(OUT)/setuptools .
	$(OUT)/rust/bin/wheel unpack --dest $(OUT)/setuptools/unpacked $(OUT)/setuptools/*.whl
	cd $(OUT)/setuptools/unpacked/*/vdiscope && mv _collector*.so _collector.pyd
	mkdir $(OUT)/dist
	$(OUT)/rust/bin/wheel pack --dest-dir $(OUT)/dist $(OUT)/setuptools/unpacked/*

telegraf:
	GOOS=windows GOARCH=amd64 go build -C tests/support/telegraf -o $(OUT)/bin/telegraf.exe ./agent

packages:
	@command -v wine > /dev/null && command -v x86_64-w64-mingw32-gcc > /dev/null || { \
		apt-get -o DPkg::Lock::Timeout=600 update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends \
			wine wine64 gcc-mingw-w64-x86-64-posix; }

# The standard library for MinGW is compiled from its source, which must be the compiler's own version.
$(OUT)/rust/.ready:
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge \
		rust=$(RUST_VERSION) rust-src=$(RUST_VERSION) wheel
	touch $@

# Wine 8 lacks CopyFile2 and a function that _wmi calls. Python's `shutil` and `platform` can do without both.
# micromamba leaves pip in lib, which Wine could take for Lib.
$(OUT)/python/.ready:
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge --platform win-64 python=$(PYTHON_VERSION)
	rm -rf $(@D)/DLLs/_wmi.pyd $(@D)/lib $(@D)/bin
	echo 'import _winapi; del _winapi.CopyFile2' > $(@D)/Lib/sitecustomize.py
	touch $@

# pip here takes no account of what a library needs only on Windows, so colorama is named.
$(OUT)/python/.libraries: $(OUT)/python/.ready requirements.lock
	.venv/bin/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
		> $(OUT)/requirements.txt
	$(PIP) install --quiet --upgrade --no-compile --target $(@D)/Lib/site-packages --constraint requirements.lock \
		--platform win_amd64 --python-version $(PYTHON_VERSION) --only-binary :all: \
		--requirement $(OUT)/requirements.txt colorama pip pytest
	touch $@

$(OUT)/prefix/.ready: $(HERE)/bcryptprimitives.def | packages
	mkdir -p $(@D)
	wineboot --init
	winecfg -v win10
	x86_64-w64-mingw32-gcc -shared -o $(@D)/drive_c/windows/system32/bcryptprimitives.dll $<
	touch $@
