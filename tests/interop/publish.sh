#!/bin/sh
# A publishing script for llama.cpp's tools. It works on model.gguf and text in the current folder.
set -eu
run="-f text -c 128 --chunks 2 -t 1 -ngl 0 -fa on"

llama-imatrix -m model.gguf $run -o imatrix.gguf >imatrix.log 2>&1
llama-quantize --imatrix imatrix.gguf model.gguf model-Q4_K_M.gguf Q4_K_M 1 >quantize.log 2>&1
llama-gguf-split --split --split-max-tensors 12 model-Q4_K_M.gguf part.gguf >split.log 2>&1
llama-gguf-split --merge part.gguf-00001-of-00002.gguf merged.gguf >merge.log 2>&1
llama-perplexity -m model.gguf $run --kl-divergence-base base.kld >base.log 2>&1
llama-perplexity -m merged.gguf $run --kl-divergence-base base.kld --kl-divergence >kld.log 2>&1
llama-bench -m merged.gguf -ngl 0 -fa 1 -p 16 -n 4 -r 1 -t 1 -o csv >bench.csv
