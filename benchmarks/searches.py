"""How many COCO photos each search explains for ResNet-50, and at how many model calls. COCO is as for speed.py."""

import argparse
import tempfile
from pathlib import Path

import timing

import cof_mlflow as cof

HERE = Path(__file__).resolve().parent


def main(coco: Path) -> None:
    model = timing.python(HERE.parent / "examples/register_resnet50.py").output.split()[-1]
    options = {"segmenter": f"masks:{coco}/panoptic_val2017.json", "no_controls": True, "no_attach": True}
    for search in ("labels", "sets"):  # Apart, because together the second builds on the first.
        run = cof.explain(model, coco / "images", search=search, **options)
        metrics, singles = run.metrics, 1 + (run.results["role"] == "segment").sum() / len(run.images)
        print(f"single: {metrics['cof_counterfactual_rate']:.0%} at {singles:.1f} calls per image")
        print(f"{search}: {metrics['cof_coverage']:.0%} at {singles + metrics['cof_search_calls_per_image']:.1f}")
        sizes = run.results.query("role == 'set' and counterfactual")["segments"].map(len)
        print("Sets by size:", sizes.value_counts().sort_index().to_dict())
        print(cof.cof_table(run, sets=True, top=5).to_string(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=lambda path: Path(path).resolve(), metavar="COCO")
    coco = parser.parse_args().coco
    with tempfile.TemporaryDirectory() as scratch:
        timing.use_scratch(scratch)
        main(coco)
