"""Time the search alone, on untrained models of the paper's IWSLT size. This needs torch alone.

Outputs are forced to the length of their sources. Run it with workflow_scripts on PYTHONPATH.
"""

import argparse
from functools import partial
from statistics import median

import torch

from amortized_nmt.process import prepare_process
from amortized_nmt.search.devices import DTYPES, choose_device, device_name, fast_precisions
from amortized_nmt.search.network import Network
from amortized_nmt.search.rerank import nbest_lists
from operations import counting, matmul_peak
from random_models import IWSLT_LENGTH, Form, random_sentences, random_weights
from timing import seconds_for


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 5, 10, 50, 100], help="from 10 on, BSR")
    parser.add_argument(
        "--candidates", type=int, help="sentences times the beam (default: 200, or 20,000 on a GPU)"
    )
    for name, default in {"threads": 1, "repeats": 3, "layers": 6}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    prepare_process(options.threads)
    torch.set_num_threads(options.threads)
    device, form = choose_device(options.device), Form(layers=options.layers)
    candidates = options.candidates or (200 if device.type == "cpu" else 20_000)
    weights = [random_weights(each, seed) for seed, each in enumerate([form, form.reversed()])]
    print(
        f"{device_name(device)}, {options.threads} threads\nprecision\tbeam\tsentences/s\tshare of the peak"
    )
    for precision in fast_precisions(device):
        forward, reverse = (
            Network(each, form.heads, form.pre_norm, (), device, DTYPES[precision]) for each in weights
        )
        peak = matmul_peak(precision, device)
        for beam in options.beams:
            sources = random_sentences(form, [IWSLT_LENGTH] * max(1, candidates // beam))
            run = partial(
                nbest_lists,
                forward,
                reverse if beam >= 10 else None,
                sources,
                beam,
                cap=lambda length: length,
            )
            with counting() as counts:  # which also warms up
                run()
            seconds = median(seconds_for(run) for _ in range(options.repeats))
            print(
                f"{precision}\t{beam}\t{len(sources) / seconds:.2f}\t{sum(counts) / seconds / peak:.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
