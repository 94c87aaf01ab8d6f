import subprocess
import sys

# The thread that hands over a result lingers, as it does when a busy machine gives it no time.
PROGRAM = """
import asyncio, time
import obstore, waypost.stores.cloud

async def main():
    loop = asyncio.get_running_loop()
    wake = loop._write_to_self

    def wake_and_linger():
        wake()
        for _ in range(300):
            time.sleep(0.001)

    loop._write_to_self = wake_and_linger
    await obstore.put_async(obstore.store.MemoryStore(), "key", b"")

asyncio.run(main())
"""


def test_a_process_that_exits_right_after_a_request_does_not_abort():
    assert subprocess.run([sys.executable, "-c", PROGRAM]).returncode == 0
