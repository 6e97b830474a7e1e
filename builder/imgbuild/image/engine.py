"""The Docker engine: buildx for building, and the SDK for everything else."""

import codecs
import contextlib
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
import docker.errors
import docker.models.containers
import docker.types
import requests

from imgbuild.errors import CellError, MachineError
from imgbuild.files import EPOCH

PLATFORM = "linux/amd64"
OLDEST = 23  # the first to have heredocs and RUN --network in its built-in frontend

Sink = Callable[[str], None]


class StartError(CellError):
    """The engine is well, but would not start this container."""


@dataclass(frozen=True)
class Image:
    name: str
    id: str


@dataclass(frozen=True)
class Export:
    """An image to be."""

    name: str
    compression: str


@contextlib.contextmanager
def _answering() -> Iterator[None]:
    try:
        yield
    except (docker.errors.DockerException, requests.RequestException) as error:
        said = getattr(error, "explanation", None) or error
        raise MachineError(f"the Docker engine failed: {said}") from None


def _docker(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["docker", *arguments], capture_output=True, text=True)


class Container:
    def __init__(self, handle: docker.models.containers.Container) -> None:
        self._handle = handle

    @_answering()
    def run(self, sink: Sink, timeout: int) -> int:
        """Start it, pass on each line that it prints, and give its exit status."""
        try:
            self._handle.start()
        except docker.errors.APIError as error:
            raise StartError(f"the container did not start: {error.explanation}") from None
        limit = threading.Timer(timeout, self._kill)
        limit.daemon = True
        limit.start()
        try:
            pending = ""
            chunks = self._handle.logs(stream=True, follow=True)
            for text in codecs.iterdecode(chunks, "utf-8", "replace"):
                *lines, pending = (pending + text).split("\n")
                for line in lines:
                    sink(line)
            if pending:
                sink(pending)
            return int(self._handle.wait()["StatusCode"])
        finally:
            limit.cancel()

    @_answering()
    def copy_out(self, path: str, target: Path) -> bool:
        """Whether the container had such a file."""
        try:
            chunks, _ = self._handle.get_archive(path)
        except docker.errors.NotFound:
            return False
        with tempfile.TemporaryFile(dir=target.parent) as wrapped:
            wrapped.writelines(chunks)
            wrapped.seek(0)
            with tarfile.open(fileobj=wrapped) as tar, target.open("wb") as out:
                member = tar.getmembers()[0]
                content = tar.extractfile(member) if member.isfile() else None
                if content:
                    shutil.copyfileobj(content, out)
                return content is not None

    @_answering()
    def unpack(self, archive: Path, folder: str) -> None:
        """Unlike a bind mount, this reaches an engine on another machine."""
        self._handle.put_archive(folder, archive.read_bytes())

    def read(self, path: str) -> str | None:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "file")
            return file.read_text(encoding="utf-8") if self.copy_out(path, file) else None

    def _kill(self) -> None:
        with contextlib.suppress(docker.errors.APIError):
            self._handle.kill()


class Engine:
    def __init__(self) -> None:
        """Connect to the engine that the `docker` command would use, or say what is missing."""
        if not shutil.which("docker"):
            raise MachineError("there is no `docker` command. Install Docker, with buildx.")
        shown = _docker("context", "inspect")
        if shown.returncode:
            raise MachineError(f"Docker's context can't be read: {shown.stderr.strip()}")
        context = json.loads(shown.stdout)[0]
        host = context["Endpoints"]["docker"]["Host"]
        # The builder of this name is the engine's own, which alone can see the engine's images.
        self._builder: str = context["Name"]
        self._is_local = host.startswith("unix:")
        try:
            self._client = docker.from_env(
                environment=os.environ | {"DOCKER_HOST": host}, timeout=600, use_ssh_client=True
            )
            self._info: dict[str, Any] = self._client.info()
        except (docker.errors.DockerException, requests.RequestException) as error:
            denied = "Permission denied" in str(error)
            fix = (
                "Add yourself to the `docker` group"
                if denied
                else "Start Docker, or set DOCKER_HOST"
            )
            raise MachineError(f"no Docker engine answers at {host}. {fix}.") from None
        major = self._info["ServerVersion"].partition(".")[0]
        if major.isdigit() and int(major) < OLDEST:
            raise MachineError(f"this is Docker {major}, and imgbuild needs {OLDEST} or later.")

    def require_buildx(self) -> None:
        if _docker("buildx", "version").returncode:
            raise MachineError("Docker's buildx plugin is missing. Install docker-buildx.")

    @property
    def has_classic_store(self) -> bool:
        return "containerd" not in str(self._info.get("DriverStatus"))

    @property
    def data_folder(self) -> Path | None:
        """Where the engine keeps images, if that is on this machine."""
        folder = Path(self._info["DockerRootDir"])
        return folder if self._is_local and os.path.exists(folder) else None

    @_answering()
    def find(self, name: str) -> Image | None:
        try:
            return Image(name, str(self._client.images.get(name).id))
        except docker.errors.ImageNotFound:
            return None

    @_answering()
    def digest(self, image: Image) -> str:
        """What a registry knows the image by, or its id if none does."""
        known = self._client.images.get(image.id).attrs["RepoDigests"]
        ours = (found for found in known if found.partition("@")[0] in image.name)
        return str(next(ours, image.id).rpartition("@")[2])

    def pull(self, name: str) -> Image:
        pulled = _docker("pull", "--quiet", f"--platform={PLATFORM}", "--", name)
        if pulled.returncode or not (image := self.find(name)):
            raise MachineError(f"{name} is not here, and can't be pulled: {pulled.stderr.strip()}")
        return image

    @_answering()
    def tag(self, image: Image, name: str) -> Image:
        repository, _, tag = name.rpartition(":")
        self._client.api.tag(image.id, repository, tag, force=True)
        return Image(name, image.id)

    def build(
        self,
        context: Path,
        target: str,
        into: Export | Path,
        arguments: Mapping[str, str],
        no_cache: bool,
        sink: Sink,
    ) -> bool:
        """Build an image, or a stage's files into a folder. False on a failure."""
        command = [
            *("docker", "buildx", "build", f"--builder={self._builder}", f"--platform={PLATFORM}"),
            *("--progress=plain", "--network=none", "--provenance=false"),
            *(f"--target={target}", f"--output={self._output(into)}"),
            f"--build-arg=SOURCE_DATE_EPOCH={EPOCH}",
            *(f"--build-arg={key}={value}" for key, value in arguments.items()),
            *(["--no-cache"] if no_cache else []),
            str(context),
        ]
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as buildx:
            assert buildx.stdout
            try:
                for line in buildx.stdout:
                    sink(line.rstrip())
            except BaseException:
                buildx.terminate()
                raise
        return buildx.returncode == 0

    def _output(self, into: Export | Path) -> str:
        if isinstance(into, Path):  # the option is a line of CSV
            return 'type=local,"dest={}"'.format(str(into).replace('"', '""'))
        if not self.has_classic_store:
            # Forced, or a layer keeps whichever compression an earlier build gave it.
            layers = f"compression={into.compression},force-compression=true,oci-mediatypes=true"
            return f"type=docker,name={into.name},{layers}"
        if into.compression != "gzip":
            raise MachineError(
                f"`compression: {into.compression}` needs Docker's containerd image store, and "
                "this engine has the classic one."
            )
        return f"type=docker,name={into.name}"

    @contextlib.contextmanager
    def container(
        self,
        image: Image,
        command: Sequence[str],
        gpus: Sequence[str] = (),
        online: bool = False,
        env: Mapping[str, str] | None = None,
    ) -> Iterator[Container]:
        """A fresh container, not yet started, which is removed afterwards whatever happens."""
        wanted = docker.types.DeviceRequest(device_ids=list(gpus), capabilities=[["gpu"]])
        with _answering():
            handle = self._client.containers.create(
                image.id,
                entrypoint=list(command),
                platform=PLATFORM,
                user="0",
                environment=dict(env or {}),
                network_mode="host" if online else "none",
                # With no network, no other name resolves, and torchrun's ranks meet at this one.
                hostname=None if online else "localhost",
                device_requests=[wanted] if gpus else [],
                shm_size="8g",  # Docker's 64 MB is too little for torch's data loaders
                log_config=docker.types.LogConfig(type="json-file"),
                labels={"imgbuild.container": "stage"},
                use_config_proxy=online,
            )
        try:
            yield Container(handle)
        finally:
            with contextlib.suppress(docker.errors.DockerException, requests.RequestException):
                handle.remove(force=True, v=True)

    def output(self, image: Image, command: Sequence[str], **options: Any) -> tuple[int, list[str]]:
        """The exit status and lines of a short command."""
        lines: list[str] = []
        with self.container(image, command, **options) as container:
            return container.run(lines.append, timeout=600), lines
