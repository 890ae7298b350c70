"""Asks an MLflow scoring server, such as `mlflow models serve`, or a Databricks serving endpoint."""

import base64
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pandas as pd
import requests
from mlflow.models import Model
from requests.adapters import HTTPAdapter, Retry
from urllib3.exceptions import ReadTimeoutError

from cof_mlflow._util.errors import BatchTooLarge, CofError, describe
from cof_mlflow._util.log import logger
from cof_mlflow._util.redaction import redact_uri
from cof_mlflow.classifiers.flavours.pyfunc import wrap_predict
from cof_mlflow.classifiers.loaded_model import LoadedModel

TOKEN_VARIABLE, TIMEOUT_VARIABLE = "COF_ENDPOINT_TOKEN", "COF_ENDPOINT_TIMEOUT"
_CONNECT_SECONDS, _ANSWER_SECONDS, _MAX_WAIT_SECONDS = 10, 120, 60
_RETRIES, _BACKOFF_SECONDS, _BUSY = 5, 0.5, (429, 502, 503, 504)
_GATEWAY_TIMEOUT = 504


def load_endpoint(url: str, folder: Path | None) -> LoadedModel:
    """`folder` holds the MLmodel file of the version that is served, whose signature says what the server takes."""
    model = Model() if folder is None else Model.load(folder)
    loaded = wrap_predict(_Endpoint(url).predict, model)
    forms = tuple(form for form in loaded.input_forms if form != "path")  # The server cannot read our files.
    layout = "nchw" if model.flavors.keys() & {"pytorch", "onnx"} else loaded.layout
    if model.flavors.keys() & {"keras", "tensorflow"}:
        loaded = replace(loaded, interpolation="bilinear")
    return replace(loaded, input_forms=forms, layout=layout, place=redact_uri(url))


class _AnnouncedRetry(Retry):
    RETRY_AFTER_STATUS_CODES = frozenset(_BUSY)  # The default has 413 too, where only a smaller batch helps.

    def get_retry_after(self, response: Any) -> float | None:
        seconds = super().get_retry_after(response)
        return seconds and min(seconds, _MAX_WAIT_SECONDS)

    def sleep(self, response: Any = None) -> None:
        cause = f"answered {response.status}" if response else "did not answer"
        logger.info(f"The endpoint {cause}. Trying again ({len(self.history)} of {_RETRIES}).")
        super().sleep(response)


class _RetryUnlessSlow(_AnnouncedRetry):
    """A server that is too slow for a batch goes on working on it, so sending it again only adds to its load."""

    RETRY_AFTER_STATUS_CODES = frozenset(_BUSY) - {_GATEWAY_TIMEOUT}

    def increment(self, *arguments: Any, error: Exception | None = None, **options: Any) -> Any:
        if isinstance(error, ReadTimeoutError):
            raise error
        return super().increment(*arguments, error=error, **options)  # type: ignore[misc]


class _Endpoint:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise CofError(f"--endpoint takes an address such as http://127.0.0.1:5001, not '{redact_uri(url)}'.")
        self._url = parts._replace(path="/invocations").geturl() if parts.path in ("", "/") else url
        self._name, self._seconds = redact_uri(self._url), _answer_seconds()
        self._session = requests.Session()
        self._session.headers["Content-Type"] = "application/json"
        if token := os.environ.get(TOKEN_VARIABLE, "").strip():
            self._session.headers["Authorization"] = f"Bearer {token}"
        self._session.mount(f"{parts.scheme}://", adapter := HTTPAdapter())
        self._adapter = adapter

    def predict(self, batch: Any) -> Any:
        retry = _RetryUnlessSlow if len(batch) > 1 else _AnnouncedRetry
        self._adapter.max_retries = retry(
            _RETRIES,
            backoff_factor=_BACKOFF_SECONDS,
            status_forcelist=retry.RETRY_AFTER_STATUS_CODES,
            allowed_methods=None,
            raise_on_status=False,
        )
        try:
            response = self._session.post(
                self._url, _payload(batch), timeout=(_CONNECT_SECONDS, self._seconds), allow_redirects=False
            )
        except requests.ReadTimeout:
            raise BatchTooLarge(
                f"The endpoint {self._name} took over {self._seconds:g} s for {len(batch)} pictures."
            ) from None
        except requests.RequestException as error:
            raise CofError(
                f"The endpoint {self._name} gave no answer in {1 + _RETRIES} tries ({describe(error, 200)}). Check "
                f"that it runs. If it needs over {self._seconds:g} s for a batch, raise {TIMEOUT_VARIABLE}."
            ) from None
        self._check_status(response, len(batch))
        try:
            return _top_labels(response.json()["predictions"])
        except (ValueError, KeyError, TypeError):
            raise CofError(f"{self._name} is no MLflow scoring server: its answer holds no `predictions`.") from None

    def _check_status(self, response: requests.Response, pictures: int) -> None:
        status = response.status_code
        answered = f"The endpoint {self._name} answered {status} {response.reason}"
        if status == 413:
            raise BatchTooLarge(f"{answered} to a batch of {pictures}. Give a smaller --size, or raise its limit.")
        if status == _GATEWAY_TIMEOUT and pictures > 1:
            raise BatchTooLarge(f"{answered} to a batch of {pictures}.")
        if status in (401, 403):
            raise CofError(f"{answered}. Put a token that it accepts in {TOKEN_VARIABLE}.")
        if status in _BUSY:
            raise CofError(
                f"{answered} {1 + _RETRIES} times in a row. The same command goes on where this one stopped."
            )
        if status in (400, 422, 500):  # The model itself failed on this input.
            raise RuntimeError(f"the endpoint answered {status}: {response.text[:600]}")
        if status != 200:
            raise CofError(f"{answered}. Give --endpoint the address that takes the requests; it ends in /invocations.")


def _answer_seconds() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or str(_ANSWER_SECONDS)
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise CofError(f"{TIMEOUT_VARIABLE} must be a number of seconds, not '{text}'.")
    return float(text)


def _payload(batch: Any) -> bytes:
    if not isinstance(batch, pd.DataFrame):
        return json.dumps({"inputs": batch.tolist()}, separators=(",", ":")).encode()
    table = {"dataframe_split": batch.to_dict("split", index=False)}
    return json.dumps(table, default=lambda file: base64.b64encode(file).decode()).encode()


def _top_labels(predictions: Any) -> Any:
    """A served transformers model gives only its best five classes, so the first is taken as a bare label."""
    if not isinstance(predictions, list):
        return predictions
    best = [row.get("0") if isinstance(row, dict) else row[0] if isinstance(row, list) else None for row in predictions]
    if not all(isinstance(one, dict) for one in best):
        return predictions
    rows = (row.values() if isinstance(row, dict) else row for row in predictions)
    if any(sum(one["score"] for one in row if one) > 1.01 for row in rows):
        raise CofError("The served model is multi-label, and gives only its best classes. Leave out --endpoint.")
    return [one["label"] for one in best if one]
