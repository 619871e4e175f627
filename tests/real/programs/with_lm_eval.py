"""Prints the scores of two small tasks. The `lm_eval` command would first spend a minute on indexing its own."""

import json
import sys
from pathlib import Path

from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

model, model_args = sys.argv[1:]
CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo"}
rows = [{"country": country, "capital": capital} for country, capital in CAPITALS.items()]
Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
shared = {
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "rows.jsonl"}},
    "test_split": "test",
    "doc_to_text": "The capital of {{country}} is the city of",
    "doc_to_target": "{{capital}}",
}
pick = {
    "task": "pick",
    "output_type": "multiple_choice",
    "doc_to_choice": [*CAPITALS.values()],
    "metric_list": [{"metric": "acc"}],
}
write = {
    "task": "write",
    "output_type": "generate_until",
    "generation_kwargs": {"until": ["\n", "?", "!", ",", "."], "max_gen_toks": 24},
    "metric_list": [{"metric": "exact_match", "regexes_to_ignore": ["^ "]}],
}
tasks = [shared | pick, shared | write]
results = simple_evaluate(model, model_args, tasks, task_manager=TaskManager(include_defaults=False))["results"]
print(json.dumps({"pick": results["pick"]["acc,none"], "write": results["write"]["exact_match,none"]}))
