"""The figures that Pang, He and Cho publish in "Amortized Noisy Channel Neural Machine Translation"."""

from amortized_nmt.report.results import Results

DATA_SETS = {"iwslt14_de_en": "IWSLT'14 De-En", "wmt16_ro_en": "WMT'16 Ro-En", "wmt14_de_en": "WMT'14 De-En"}
PUBLISHED_NOTE = (
    "Columns headed published were not measured here: they are from tables 1 to 4 of Pang, He and Cho, "
    "Amortized Noisy Channel Neural Machine Translation, which has three seeds and BLEURT-20-D12. "
    "Its rewards come from its own teachers and subwords, so compare the differences between systems."
)

# In the order of DATA_SETS, and as text, to keep the paper's digits.
_TUNED = ("γ = 0.9, b = 100", "γ = 0.5, b = 70", "γ = 0.5, b = 50")
_FIGURES = {
    "forward_reward": {
        "greedy": ("-9.1 (7.7)", "-9.5 (11.5)", "-11.0 (6.3)"),
        "beam": ("-8.6 (7.0)", "-9.0 (8.5)", "-10.4 (5.5)"),
        "bsr": ("-9.4 (6.8)", "-10.0 (6.0)", "-10.7 (5.3)"),
        "kd": ("-13.8 (13.9)", "-17.2 (26.3)", "-14.8 (9.1)"),
        "kd_beam": ("-13.3 (13.4)", "-17.0 (17.4)", "-14.7 (9.2)"),
        "il": ("-13.3 (13.2)", "-17.2 (30.9)", "-14.6 (8.9)"),
        "q": ("-13.7 (21.4)", "-11.6 (19.7)", "-14.4 (9.9)"),
        "reference": ("-38.8 (39.7)", "-55.3 (51.1)", "-36.8 (24.4)"),
    },
    "reverse_reward": {
        "greedy": ("-35.4 (39.9)", "-41.0 (50.1)", "-31.5 (24.6)"),
        "beam": ("-34.2 (38.5)", "-40.2 (48.2)", "-29.9 (21.5)"),
        "bsr": ("-25.7 (32.5)", "-29.7 (41.9)", "-23.6 (16.3)"),
        "kd": ("-28.0 (32.7)", "-35.4 (44.6)", "-24.0 (16.7)"),
        "kd_beam": ("-31.6 (35.2)", "-38.9 (49.0)", "-28.0 (19.3)"),
        "il": ("-27.9 (32.3)", "-34.3 (45.3)", "-23.6 (15.9)"),
        "q": ("-29.9 (35.1)", "-39.1 (52.9)", "-24.9 (17.5)"),
        "reference": ("-45.2 (46.6)", "-59.0 (54.2)", "-36.8 (23.0)"),
    },
    "bleu": {
        "greedy": ("33.65 (0.06)", "33.23 (0.14)", "30.39 (0.13)"),
        "beam": ("34.54 (0.08)", "33.98 (0.15)", "31.78 (0.08)"),
        "bsr": ("35.43 (0.06)", "34.81 (0.09)", "32.15 (0.14)"),
        "kd": ("35.39 (0.04)", "33.95 (0.10)", "31.71 (0.05)"),
        "kd_beam": ("34.80", "33.22", "31.38"),
        "il": ("35.61 (0.09)", "34.65 (0.07)", "31.90 (0.07)"),
        "q": ("34.60 (0.08)", "34.31 (0.15)", "31.60 (0.19)"),
    },
    "bleurt": {
        "greedy": ("62.40 (0.04)", "61.14 (0.10)", "64.83 (0.10)"),
        "beam": ("63.21 (0.07)", "61.42 (0.15)", "65.79 (0.08)"),
        "bsr": ("64.15 (0.05)", "62.67 (0.13)", "66.32 (0.12)"),
        "kd": ("63.88 (0.04)", "61.78 (0.10)", "66.00 (0.07)"),
        "il": ("63.94 (0.13)", "62.35 (0.16)", "66.14 (0.08)"),
        "q": ("63.25 (0.07)", "61.70 (0.18)", "65.92 (0.14)"),
    },
}


def published_tuning_note(results: Results) -> str:
    data_set = results.summary.get("published")
    return f"The paper has {_TUNED[list(DATA_SETS).index(data_set)]}." if data_set else ""


def published_cells(results: Results, metric: str) -> dict[str, str]:
    """By system. Empty for a study of other data, and for a metric that the paper lacks."""
    if not (data_set := results.summary.get("published")):
        return {}
    column = list(DATA_SETS).index(data_set)
    return {system: cells[column] for system, cells in _FIGURES.get(metric, {}).items()}
