import leasehold

app = leasehold.App()


@app.task(retries=3)
def greet(name: str) -> str:
    return f"Hello, {name}!"


if __name__ == "__main__":
    print(greet.submit_sync("world").result())
