"""Python programs with large packages, for the estimate's benchmark."""

from pathlib import Path

from exitcost.workloads.model import Server, Workload

PACKAGES = "numpy, duckdb, fastapi, uvicorn, pandas, scikit-learn, polars, flask and matplotlib"

_NUMPY = """
import numpy
a = numpy.arange(90000).reshape(300, 300)
print((a @ a).sum())
"""
_DUCKDB = """
import duckdb
print(duckdb.sql('''
    select word, count(*) as n
    from read_csv('words.txt', header=false, columns={'word': 'varchar'}), range(40)
    group by word order by n desc, word limit 3
''').fetchall())
"""
_POLARS = """
import polars
words = polars.read_csv("words.txt", has_header=False, new_columns=["word"])
print(words.group_by("word").len().sort("len", "word").tail(3).rows())
"""
_FASTAPI = """
import sys
import fastapi, pandas, uvicorn
from sklearn.linear_model import LinearRegression

table = pandas.DataFrame({"x": range(100), "y": range(0, 200, 2)})
model, app = LinearRegression().fit(table[["x"]], table["y"]), fastapi.FastAPI()

@app.get("/")
async def predict():
    return round(model.predict(pandas.DataFrame({"x": [21]}))[0])

uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
"""
_FLASK = """
import io, sys
import flask
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

app = flask.Flask("plots")

@app.get("/")
def plot():
    figure, image = Figure(figsize=(2, 2)), io.BytesIO()
    figure.subplots().plot([1, 4, 9])
    FigureCanvasAgg(figure).print_png(image)
    return str(len(image.getvalue()))

app.run(host="127.0.0.1", port=int(sys.argv[1]), threaded=False)
"""
_COMMANDS = {"NumPy": _NUMPY, "DuckDB": _DUCKDB, "Polars": _POLARS}
_SERVERS = {"FastAPI, pandas, scikit-learn": _FASTAPI, "Flask, Matplotlib": _FLASK}
LARGE_PROGRAMS = _COMMANDS | _SERVERS
_REQUEST = "curl -fsS --noproxy '*' http://127.0.0.1:{port}/"


def large_workload(name: str, python: Path) -> Workload:
    """Write the program into the current folder, and return its workload."""
    script = Path(f"use_{name.partition(',')[0].lower()}.py")
    script.write_text(LARGE_PROGRAMS[name])
    command = [str(python), str(script)]
    if name in _COMMANDS:
        return Workload(name=script.stem, command=command, directory=Path.cwd())
    return Workload(
        name=script.stem,
        command=[*command, "{port}"],
        directory=Path.cwd(),
        server=Server(client=_REQUEST, ready=_REQUEST, check=_REQUEST),
    )
