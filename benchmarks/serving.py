"""`detr serve` under load, beside `predict` in a loop: python -m benchmarks.serving MODEL PHOTOS

16 clients send 2,000 requests, a tenth of them broken, and every answer is checked.
"""

import http.client
import json
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import detr

CLIENTS, REQUESTS, PHOTOS = 16, 2000, 100


def main(model: str, folder: str) -> None:
    photos = [path.read_bytes() for path in sorted(Path(folder).glob("*.jpg"))[:PHOTOS]]
    predictor = detr.load(model)
    expected = [predictor.predict(photo).to_list() for photo in photos]

    def loop_rate() -> float:
        started = time.perf_counter()
        for photo in 3 * photos:
            predictor.predict(photo)
        return 3 * len(photos) / (time.perf_counter() - started)

    command = [sys.executable, "-m", "detr", "serve", model, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        port = int(re.search(r":(\d+)/", server.stdout.readline())[1])
        own, process, memory = threading.local(), psutil.Process(server.pid), []

        def is_right(number: int) -> bool:
            own.connection = getattr(own, "connection", None) or http.client.HTTPConnection("127.0.0.1", port)
            index, is_broken = number % len(photos), number % 10 == number // 10 % 10
            content = photos[index]
            if is_broken:
                content = (b"", content[: len(content) // 2], content[::-1])[number % 3]
            own.connection.request("POST", "/detect", content)
            response = own.connection.getresponse()
            answer = json.load(response)
            if number % 250 == 249:
                memory.append(round(process.memory_info().rss / 1e6))
            return response.status == 400 if is_broken else answer == expected[index]

        before, started = loop_rate(), time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as clients:
            right = sum(clients.map(is_right, range(REQUESTS)))
        served = 0.9 * REQUESTS / (time.perf_counter() - started)  # the broken ones do not count
        looped = (before + loop_rate()) / 2
        server.terminate()
    print(f"{right} of {REQUESTS} answers are right. MB after each 250: {memory}")
    print(f"Pictures a second: {served:.1f} served, {looped:.1f} in a loop, which is {served / looped:.0%}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
