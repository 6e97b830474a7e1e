"""The forms in which a log reaches `explain`."""

import gzip
import json
import lzma

from imgbuild_pod.explain.scan import examine_file

TIME = "2026-03-04T05:06:07.123456789Z"
BAR = " 40%|####      | 4/10 [00:04<00:06,  1.00it/s]"


def each_line(change):
    return lambda log: "".join(map(change, log.removesuffix("\n").split("\n"))).encode()


def docker_json(line):
    record = json.dumps({"log": line, "stream": "stderr", "time": TIME}, separators=(",", ":"))
    return record.replace("<", "\\u003c") + "\n"


FORMS = {
    "plain": str.encode,
    "crlf": each_line("{}\r\n".format),
    "cr": each_line("{}\r".format),
    "utf-8-bom": lambda log: log.encode("utf-8-sig"),
    "utf-16": lambda log: log.encode("utf-16"),
    "timestamps": each_line(lambda line: f"{TIME} {line}\n"),
    "containerd": each_line(lambda line: f"{TIME} stderr F {line}\n"),
    "docker-json": each_line(lambda line: docker_json(f"{line}\n")),
    "docker-json-of-a-terminal": each_line(lambda line: docker_json(f"\x1b[1m{line}\x1b[m\r\n")),
    "docker-json-divided": each_line(
        lambda line: docker_json(line[:20]) + docker_json(f"{line[20:]}\n")
    ),
    "tput": each_line(lambda line: f"\x1b[31m{line[:25]}\x1b(B\x1b[m{line[25:]}\x1b(B\x1b[m\n"),
    "bar-drawn-after": each_line(
        lambda line: f"{line}\r{BAR}\n" if "Error" in line else f"{line}\n"
    ),
    "gzip": lambda log: gzip.compress(log.encode()),
    "xz": lambda log: lzma.compress(log.encode(), preset=0),
}


def saved_as(form, log, folder):
    (folder / "log").write_bytes(FORMS[form](log))
    return examine_file(str(folder / "log"))
