"""Workers make thumbnails of the images in a queue. One image is damaged, and then the program never ends."""

import queue
import threading

IMAGES = [("cat", 640), ("dog", 800), ("torn", 0), ("owl", 1024)]
todo: queue.Queue[tuple[str, int]] = queue.Queue()


def work() -> None:
    while True:
        name, width = todo.get()
        print(f"{name}: scaled by {128 / width}")
        todo.task_done()


def main() -> None:
    for _ in range(2):
        threading.Thread(target=work, daemon=True).start()
    for image in IMAGES:
        todo.put(image)
    todo.join()


main()
