PYTHON ?= python3
BIN := .venv/bin

.PHONY: gate test test-mmdet3d lint setup

gate: setup
	$(BIN)/pytest -n auto --maxprocesses 4 --model pointpillars

test: setup
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal tests

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Stock mmdet3d 1.4 needs a compiled mmcv, which conda-forge has for the CPU. Its environment also
# tries the package on Python 3.10, torch 2.1 and numpy 1.
MMDET3D := .venv-mmdet3d

test-mmdet3d: $(MMDET3D)/installed
	$(MMDET3D)/bin/pytest -n auto --maxprocesses 4 tests/test_with_mmdet3d.py tests/test_official_ap.py \
		tests/test_with_devkit.py tests/test_layouts.py \
		tests/test_scripted_figures.py tests/test_geometry.py tests/test_networks.py tests/test_checkpoints.py

$(MMDET3D)/installed: pyproject.toml
	rm -rf $(MMDET3D)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(MMDET3D) --channel conda-forge --override-channels \
		python=3.10 'mmcv=2.1.0=cpu*' 'pytorch=2.1.*=cpu*' 'torchvision=*=cpu*' 'numpy<2' mmengine pip
	$(MMDET3D)/bin/pip install --quiet 'numpy<2' 'setuptools<80' 'opencv-python-headless<4.12' six \
		nuscenes-devkit==1.2.0 spconv==2.3.8 numba pycocotools terminaltables trimesh pandas \
		--editable .
	$(MMDET3D)/bin/pip install --quiet --no-deps mmdet==3.3.0 mmdet3d==1.4.0 lyft-dataset-sdk==0.0.8
	touch $@
