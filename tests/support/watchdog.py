"""The watchdog for tests with a short `hang_seconds`, in which a stall of the machine must not pass for a hang."""

from tests.support.background import PATIENCE_SECONDS
from tests.support.script import Gate
from textgen_runtime.server.engine.watchdog import Health, Watchdog


class HeldWatchdog(Watchdog):
    """It tries no suspect engine until `trials` is opened, and waits for the health route while `is_patient`."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.trials, self.is_patient = Gate(), True

    async def health(self):
        while (health := await super().health()) is Health.SILENT and self.is_patient:
            pass
        return health

    async def works(self):
        await self.trials.passed()
        return await super().works()

    async def _samples(self, names):
        return await Watchdog(self._engine, 3 * PATIENCE_SECONDS, self._task)._samples(names)


def watchdog_of(front):
    return front._front.lifecycle._watchdog
