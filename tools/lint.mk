# The linters, for `make lint`. clang-tidy sees a file again only when it or its headers changed.

CODE := $(wildcard $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.h'))
TIDIED := $(patsubst %,$(STAMPS)/%.tidied,$(filter %.cpp,$(CODE)))

SITE := $(shell $(VENV_PYTHON) -c "import importlib.util as u, os, sysconfig; \
  print(os.path.dirname(u.find_spec('torch').origin), sysconfig.get_path('include'))")
TORCH = $(word 1,$(SITE))/include
# g++ reports deprecations and missing initializers; clang would add libstdc++'s own.
FLAGS = -std=gnu++20 -Wall -Wextra -Wno-deprecated-declarations -Wno-missing-field-initializers -I. \
        -isystem $(TORCH) -isystem $(TORCH)/torch/csrc/api/include -isystem $(word 2,$(SITE)) \
        $(patsubst %,-isystem $(TORCH)/../../nvidia/%/include,cu13 cudnn)
CLANG = clang++-$(CLANG_VERSION)

.PHONY: all clang-format ruff mypy
.DELETE_ON_ERROR:

all: clang-format ruff mypy $(TIDIED)
	@echo "The linters found nothing."

clang-format:
	@clang-format-14 --dry-run --Werror $(CODE)

ruff:
	$(VENV_PYTHON) -m ruff format --check
	$(VENV_PYTHON) -m ruff check

mypy:
	$(VENV_PYTHON) -m mypy

# Precompiled headers halve clang-tidy's time. A file pays for all that is in one, so there are two.
HEADERS.core = ATen/core/Tensor.h ATen/core/ivalue.h
HEADERS.frontend = torch/nn.h torch/optim.h gmock/gmock.h
USES_FRONTEND := $(shell grep -lE '^.include .(torch/(torch|nn|optim|script)|examples/models)' $(CODE))
pch_for = $(STAMPS)/$(if $(filter $1,$(USES_FRONTEND)),frontend,core).pch

$(STAMPS)/core.pch $(STAMPS)/frontend.pch: $(STAMPS)/%.pch: tools/lint.mk $(TORCH)/../version.py
	@mkdir -p $(@D)
	@printf '#include <%s>\n' $(HEADERS.$*) > $(STAMPS)/$*.h
	@$(CLANG) $(FLAGS) -fpch-instantiate-templates -x c++-header $(STAMPS)/$*.h -o $@

.SECONDEXPANSION:
$(TIDIED): $(STAMPS)/%.tidied: % .clang-tidy $$(call pch_for,$$*)
	@echo "clang-tidy $<"
	@mkdir -p $(@D)
	@clang-tidy-$(CLANG_VERSION) --quiet $< -- $(FLAGS) -include-pch $(call pch_for,$<) \
	  -Xclang -dependency-file -Xclang $@.d -Wp,-MT,$@,-MP
	@touch $@

-include $(TIDIED:=.d)
