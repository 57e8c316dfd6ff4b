"""The jobs behind each student, by the names of their logs, for the break-even point."""

from amortized_nmt.settings.described import described, packed


def jobs_named(stem, parts, seed="{seed}"):
    """A pattern, and how many jobs it should find. Shards are matched by form, since there may be thousands."""
    forms = dict.fromkeys(re.sub(r"\.\d+of", r".\\d+of", part) for part in parts)
    return rf"{stem}\.({one_of(forms)})\.seed{seed}", len(parts)


def search_jobs(system, shards):
    if system == "beam":
        return [jobs_named(rf"search\.forward\.b{STUDY.search.baseline_beam}", shards)]
    # Named by their files, since a study can have both whole and pruned lists.
    made = {Path(shard_lists("bsr", SEEDS[0], part)).name.partition(".")[0] for part in shards}
    decoders = {decoder for each in made for decoder in (each, {"pruned": "forward"}.get(each, "bsr"))}
    return [jobs_named(rf"search\.{decoder}\.b{{beam}}", shards) for decoder in sorted(decoders)]


def trajectory_jobs(kind):
    own = [jobs_named(rf"trajectories\.{kind}", ["train"] if kind == "references" else SHARDS)]
    if kind == "bsr":
        return own + search_jobs("bsr", SHARDS)
    if kind == "ensemble":
        stages = ["train", "polish"] if POLISHED else ["train"]
        return own + [jobs_named(stage, ["forward"], "{next_seed}") for stage in stages]
    if width := kind.partition(".b")[2]:
        reused = int(width) == tuned_beam()
        searches = [jobs_named(rf"search\.forward\.b{width}", SHARDS)]
        return own + ([job for job in search_jobs("bsr", SHARDS) if "pruned" not in job[0]][:1] if reused else searches)
    return own


def jobs_behind(name):
    if name in NAT.models:
        data = NAT.data_of(name)
        jobs = [] if data == "references" else search_jobs(data, SHARDS + MONOLINGUAL_SHARDS)
        return [*jobs, jobs_named("train", [name]), *([] if name == "nat" else jobs_behind("nat"))]
    trained = jobs_named(rf"train\.{name}", list(POINTS[name]))
    if name in DISTILLED_FROM:
        return [*search_jobs(DISTILLED_FROM[name], SHARDS + MONOLINGUAL_SHARDS), trained]
    if name == "il":
        return [*jobs_behind("kd"), trained]
    if name != "q":
        return [trained]
    kinds = dict.fromkeys(kind for point in POINTS[name].values() for kind in kinds_of(point))
    return [*(job for kind in kinds for job in trajectory_jobs(kind)), trained]


def preparation():
    """A variant of q is a question about q, not a model to ship, and is left out."""
    students = [name for name in STUDY.models if name not in ("forward", *Q_VARIANTS)]
    return json.dumps({name: jobs_behind(name) for name in students})
