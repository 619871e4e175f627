"""The command lines of the executables in scripts/."""

import argparse
import os
import random
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence

from testbed import cache, cluster, engines, machine, model, programs, runtime_image, target
from testbed.errors import SetupError
from testbed.shell import succeeds


def main() -> None:
    # As an exception, so that what was started is stopped on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    name, *arguments = sys.argv[1:]
    try:
        _COMMANDS[name](argparse.ArgumentParser(prog=f"scripts/{name}"), arguments)
    except SetupError as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _engine_env(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.add_argument("engine", choices=engines.ENVIRONMENT)
    engine = parser.parse_args(arguments).engine
    if reason := machine.cannot_run_engines():
        raise SetupError(reason)
    print(engines.python_for(engine))


def _cluster(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.add_argument("verb", choices=("up", "down", "values"))
    match parser.parse_args(arguments).verb:
        case "up":
            cluster.up()
            _install_for_tests()
            print("The cluster is up. Try: scripts/in-cluster kubectl get nodes")
        case "down":
            cluster.down()
        case "values":
            print(cluster.chart_values())


def _in_cluster(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    command = _command(parser, arguments)
    if cluster.inside():
        os.execvp("env", ["env", "--", *command])
    entered = cluster.node().command(*command)
    os.execvpe(entered[0], entered, cluster.node().environment())


def _with_cluster(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    command = _command(parser, arguments)
    # Where there can be no test cluster the tests still run, to say what they skip and why.
    if target.is_named() or cluster.inside() or machine.cannot_run_cluster():
        os.execvp("env", ["env", "--", *command])
    _install_for_tests()
    with cluster.running():
        sys.exit(subprocess.call(cluster.node().command(*command), env=cluster.node().environment()))


def _install_for_tests() -> None:
    """Nothing can be installed from inside the cluster."""
    programs.prometheus()
    programs.registry()
    programs.oras()
    programs.traefik()
    model.folder(model.EMBEDDER)


def _command(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> list[str]:
    parser.add_argument("program")
    parser.add_argument("arguments", nargs="*", default=[])
    return [parser.parse_args(arguments[:1]).program, *arguments[1:]]


def _build_image(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.add_argument("--base", help="an image that has python3 with its venv module")
    base = parser.parse_args(arguments).base
    if succeeds("docker", "info"):
        print(f"Building {runtime_image.NAME} with Docker.")
        runtime_image.build_with_docker(base)
        return
    if reason := machine.cannot_run_cluster():
        raise SetupError(f"Docker does not answer, and buildah needs what the test cluster does: {reason}")
    archive = cache.CHECKOUT / "dist" / f"{runtime_image.REPOSITORY}-{runtime_image.TAG}.tar"
    print(f"Docker does not answer: building {runtime_image.NAME} with buildah, on {base or 'Debian with Python'}.")
    archive.parent.mkdir(exist_ok=True)
    archive.unlink(missing_ok=True)
    runtime_image.build_with_buildah(f"docker-archive:{archive}:{runtime_image.NAME}", base)
    print(f"Wrote {archive}, which `docker load` and `kind load image-archive` read.")


def _demo(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.parse_args(arguments)
    if not cluster.inside():
        cluster.up(["vllm"])
    _in_cluster(parser, ["env", f"PYTHONPATH={cache.CHECKOUT / 'scripts'}", sys.executable, "-m", "testbed.demo"])


def _soak(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    from testbed.soak import faults, run, stage  # Slow to import, and scripts/in-cluster runs often.

    known = [fault.name for fault in faults.FAULTS]
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="orders the faults and the questions")
    parser.add_argument("--engine", choices=stage.PATIENCE_SECONDS, default="transformers")
    parser.add_argument("faults", nargs="*", default=[], metavar="FAULT", help=f"only these, of {', '.join(known)}")
    chosen = parser.parse_args(arguments)
    if unknown := set(chosen.faults) - set(known):
        parser.error(f"there is no fault {min(unknown)!r}: choose from {', '.join(known)}")
    possible = faults.possible_on(chosen.engine)
    if impossible := set(chosen.faults) - set(possible):
        parser.error(f"the fault {min(impossible)!r} cannot run on {chosen.engine}: use ENGINE=vllm")
    if target.is_named():
        raise SetupError(f"it kills the API server, so it runs only on the test cluster: unset {target.KUBECONFIG}")
    if cluster.inside():
        sys.exit(not run.soak(chosen.seed, chosen.engine, chosen.faults or possible))
    with cluster.running([chosen.engine]):
        again = cluster.node().command(sys.executable, cache.CHECKOUT / "scripts/main.py", "soak", *arguments)
        sys.exit(subprocess.call(again, env=cluster.node().environment()))


_COMMANDS: Mapping[str, Callable[[argparse.ArgumentParser, Sequence[str]], None]] = {
    "engine-env": _engine_env,
    "cluster": _cluster,
    "in-cluster": _in_cluster,
    "with-cluster": _with_cluster,
    "build-image": _build_image,
    "demo": _demo,
    "soak": _soak,
}
