PYTHON ?= python3
BIN := .venv/bin

.PHONY: gate test test-mmdet3d lint setup
.PHONY: bench bench-step bench-workers bench-point-gnn bench-demos bench-width
.NOTPARALLEL:

gate: setup
	$(BIN)/pytest -n auto --maxprocesses 4 --model pointpillars

test: setup
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal tests

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# About 70 minutes on two cores. docs/speed.md says what each part measures.
DATA ?= ../shared/data
DEMOS := pointpillars pillarnest centerpoint focalformer3d
POINT_GNN := --model examples/point_gnn.py:load --checkpoint $(DATA)/point-gnn/car_auto_T0_train.npz \
	--dataset kitti --data-root $(DATA)/kitti --ignore-classes Pedestrian,Cyclist --cut-m 1.2 --skip 42 \
	--frames 45 --attack PA --attack PD --attack PB

bench: bench-step bench-workers bench-point-gnn bench-demos bench-width

bench-%: export OMP_NUM_THREADS = 1

bench-step: setup .venv-mmdet3d/installed
	.venv-mmdet3d/bin/python benchmarks/against_stock.py $(DATA)/kitti $(DATA)/nuscenes --nuscenes-split demo

bench-workers: setup
	$(BIN)/python benchmarks/scaling.py

bench-point-gnn: setup
	$(BIN)/python benchmarks/time_to_asr.py $(POINT_GNN) --attack LiD
	$(BIN)/python benchmarks/plain_search.py $(POINT_GNN)

bench-demos: setup
	for demo in $(DEMOS); do $(BIN)/python benchmarks/time_to_asr.py --model $$demo --skip 32 --frames 34 || exit; done
	for demo in $(DEMOS); do $(BIN)/python benchmarks/plain_search.py --model $$demo --skip 32 --frames 48 || exit; done

bench-width: setup .venv-mmdet3d/installed
	$(BIN)/python benchmarks/width.py
	.venv-mmdet3d/bin/python benchmarks/adapter_width.py --points 20000
	.venv-mmdet3d/bin/python benchmarks/adapter_width.py --points 300000 --frames 10 100
	$(BIN)/python benchmarks/gradient_step.py --steps 1
	if command -v nvidia-smi; then $(BIN)/python benchmarks/full_size_attacks.py; fi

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
