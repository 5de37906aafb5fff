"""Reads parts of a file on the Hugging Face Hub."""

import io
from typing import Any


class RemoteFile(io.RawIOBase):
    """Each read is one request for a range of bytes."""

    def __init__(self, url: str, headers: dict[str, str], size: int) -> None:
        self._url, self._headers, self._size = url, headers, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._position)
        if count <= 0:
            return 0
        buffer[:count] = self._fetch(self._position, count)
        self._position += count
        return count

    def _fetch(self, start: int, count: int) -> bytes:
        from huggingface_hub import constants
        from huggingface_hub.utils import get_session, hf_raise_for_status

        session: Any = get_session()
        span = {"Range": f"bytes={start}-{start + count - 1}", "Accept-Encoding": "identity"}
        options = {"headers": self._headers | span, "timeout": constants.HF_HUB_DOWNLOAD_TIMEOUT}
        # The answer is streamed, since a server that ignores ranges sends the whole file.
        is_httpx = callable(session.stream)  # before 1.0 the library uses requests
        with (
            session.stream("GET", self._url, follow_redirects=True, **options)
            if is_httpx
            else session.get(self._url, stream=True, **options)
        ) as response:
            hf_raise_for_status(response)
            if response.status_code != 206 and start > 0:
                raise ValueError("the server sends only whole files")
            chunks = response.iter_bytes(count) if is_httpx else response.iter_content(count)
            content = next(chunks, b"")
        if len(content) != count:
            raise ConnectionError(f"{self._url} gave {len(content)} of {count} bytes")
        return content
