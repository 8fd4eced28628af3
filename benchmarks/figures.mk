# `make figures DATA=FOLDER` measures every table again, apart from the GPU's and the paper's lesser cells.
# It can be stopped at any time, and the same command goes on. To start again, delete build/figures.
# With -j, the models train side by side, on one thread each. They are then timed one at a time, on a quiet machine.

DATA ?= data
FIGURES := build/figures
RUNS := $(FIGURES)/runs
MEASURE := KCNN_CACHE=$(CURDIR)/$(FIGURES)/cache $(BIN)/python -m
TRAIN := OMP_NUM_THREADS=1 $(MEASURE)
UNTIMED := --only '^(?!.*speed)'
HEADLINE := --only '^(mnist/(CNN|kCNN \(graph\).*)/100|caltech101/(CNN|kCNN(, test.*)?)/30)$$'
ABLATED := $(addprefix $(DATA)/sets/,eurosat flowers gtsrb malaria)
SMALL_MODEL := $(RUNS)/fast/flowers-draw0/model.onnx
# The benchmarks rewrite one page, so only the steps that run one at a time may publish.
QUIETLY = --results benchmarks/results/$(1).json

TRAINED := $(addprefix $(FIGURES)/trained-,suite latency inspection estimates paper station cost unfamiliar ablation mnist)
PUBLISHED := $(addprefix $(FIGURES)/published-,suite unfamiliar rejecting overhead load estimates cost ablation mnist \
	paper latency inspection large_frames station)

.PHONY: figures
figures: $(TRAINED)
	$(MAKE) -j1 $(PUBLISHED)

$(FIGURES)/started: | .venv/installed
	@for folder in sets objects/bottle mnist caltech101; do \
		test -d "$(DATA)/$$folder" || { echo "$(DATA) has no $$folder. See docs/results.md."; exit 1; }; done
	@$(BIN)/python -c 'import anomalib, litserve' && command -v wrk ffmpeg || \
		{ echo "The rivals need wrk, FFmpeg, and: $(BIN)/pip install anomalib litserve"; exit 1; }
	mkdir -p $(@D)
	find benchmarks/results -name '*.json' ! -name gpu.json ! -name paper.json -delete
	$(MEASURE) benchmarks.accuracy.paper --forget $(HEADLINE)
	touch $@

$(TRAINED) $(PUBLISHED): | $(FIGURES)/started
	$(COMMAND)
	touch $@

%/trained-suite: COMMAND = $(TRAIN) benchmarks.accuracy.suite $(DATA)/sets --runs $(RUNS) $(UNTIMED)
%/trained-latency: COMMAND = $(TRAIN) benchmarks.latency --data $(DATA) --prepare
%/trained-inspection: COMMAND = $(TRAIN) benchmarks.accuracy.inspection $(DATA) $(UNTIMED)
%/trained-estimates: COMMAND = $(TRAIN) benchmarks.accuracy.estimates $(DATA)/sets $(call QUIETLY,estimates)
%/trained-paper: COMMAND = $(TRAIN) benchmarks.accuracy.paper --data $(DATA) $(HEADLINE)
%/trained-station: COMMAND = $(TRAIN) benchmarks.station $(DATA) $(UNTIMED)
%/trained-cost: COMMAND = $(TRAIN) benchmarks.accuracy.cost $(DATA)/sets $(call QUIETLY,cost)
%/trained-unfamiliar: COMMAND = $(TRAIN) benchmarks.accuracy.unfamiliar $(RUNS) $(UNTIMED)
%/trained-ablation: COMMAND = $(TRAIN) benchmarks.accuracy.ablation $(ABLATED) $(call QUIETLY,ablation)
%/trained-mnist: COMMAND = $(TRAIN) benchmarks.accuracy --data $(DATA) $(call QUIETLY,mnist)
$(FIGURES)/trained-unfamiliar: | $(FIGURES)/trained-suite

%/published-suite: COMMAND = $(MEASURE) benchmarks.accuracy.suite $(DATA)/sets --runs $(RUNS)
%/published-unfamiliar: COMMAND = $(MEASURE) benchmarks.accuracy.unfamiliar $(RUNS)
%/published-rejecting: COMMAND = $(MEASURE) benchmarks.accuracy.rejecting $(RUNS) --record
%/published-overhead: COMMAND = $(MEASURE) benchmarks.overhead $(DATA)/caltech101 $(SMALL_MODEL) \
	$(RUNS)/trashnet-draw0/model.onnx --record
%/published-load: COMMAND = $(MEASURE) benchmarks.load $(SMALL_MODEL) $(DATA)/caltech101 --record
%/published-estimates: COMMAND = $(MEASURE) benchmarks.accuracy.estimates $(DATA)/sets
%/published-cost: COMMAND = $(MEASURE) benchmarks.accuracy.cost $(DATA)/sets
%/published-ablation: COMMAND = $(MEASURE) benchmarks.accuracy.ablation $(ABLATED)
%/published-mnist: COMMAND = $(MEASURE) benchmarks.accuracy --data $(DATA)
%/published-paper: COMMAND = $(MEASURE) benchmarks.accuracy.paper --data $(DATA) $(HEADLINE)
%/published-latency: COMMAND = $(MEASURE) benchmarks.latency --data $(DATA) --record
%/published-inspection: COMMAND = $(MEASURE) benchmarks.accuracy.inspection $(DATA)
%/published-large_frames: COMMAND = $(TRAIN) benchmarks.accuracy.large_frames
%/published-station: COMMAND = $(MEASURE) benchmarks.station $(DATA)
