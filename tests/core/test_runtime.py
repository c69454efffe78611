import os
import subprocess
import sys

WATCH_THE_IMPORT = """
import os, sys

def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.addaudithook(watch)
import softwood
"""


def test_onnx_runtimes_telemetry_is_turned_off_before_it_is_imported():
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    command = [sys.executable, "-c", WATCH_THE_IMPORT]
    assert subprocess.check_output(command, env=environment, text=True).split() == ["1"]
