"""What the benchmarks that race stock fairseq share."""

import time
from collections.abc import Callable


def seconds_for(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def best_size(name: str, run: Callable[[int], object], size: int) -> int:
    """Try powers of two until the fastest has a slower one on each side."""
    run(size)  # warm up
    seconds: dict[int, float] = {}
    while untried := [each for each in (size, size // 2, size * 2) if each and each not in seconds]:
        seconds |= {each: seconds_for(lambda each=each: run(each)) for each in untried}  # type: ignore[misc]
        size = min(seconds, key=seconds.__getitem__)
    print(f"{name}: " + ", ".join(f"{each}: {seconds[each]:.2f} s" for each in sorted(seconds)))
    return size
