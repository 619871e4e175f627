"""What a batch says at its end: rows, failures by cause, and tokens."""

from textgen_cli.batch.answerer import CUT
from textgen_cli.batch.checkpoint import Checkpoint


def summary(output: str, state: Checkpoint, count: int) -> str:
    tally = state.tally
    if state.rows == count:
        lines = [f"{output} has {f'all {count:,} rows' if count > 1 else 'its one row'}."]
    else:
        lines = [f"{output} has the first {state.rows:,} of {count:,} rows. Leave out --limit to go on."]
    if state.failed:
        causes = sorted(tally.causes.items(), key=lambda each: -each[1])
        causes.append(("before the last upgrade", state.failed - sum(tally.causes.values())))
        counts = ", ".join(f"{rows:,} {cause}" for cause, rows in causes if rows)
        lines.append(f"{state.failed:,} failed: {counts}. See their error; --retry-failed sends only those again.")
    if CUT in tally.causes:
        lines.append("For the rows that were cut, add a larger --max-tokens, or for JSON --on-limit finish.")
    if tally.shortened:
        lines.append(f"{tally.shortened:,} shortened to fit the token limit: their finish_reason is shortened.")
    if tally.at_limit:
        lines.append(f"{tally.at_limit:,} stopped at the token limit: their finish_reason is length.")
    uncounted = f", without the first {state.untallied:,} rows" if state.untallied else ""
    lines.append(f"Tokens: {tally.prompt_tokens:,} in prompts, {tally.completion_tokens:,} generated{uncounted}.")
    return "\n".join(lines)
