"""Every model by name, and every class that a model file may hold. Modules load only when asked for."""

from pkgutil import resolve_name
from typing import Any

from ..errors import require_choice

MODELS = {
    "gblup": "gblup:GBLUP",
    "bayesc": "bayesc:BayesC",
    "linear": "linear:Linear",
    "logistic": "logistic:Logistic",
    "enet": "enet:ElasticNet",
    "lda": "lda:LDA",
    "svm": "svm:SVM",
    "svm-linear": "svm_linear:LinearSVM",
    "rf": "forest:RandomForest",
    "gbm": "gbm:GBM",
    "nb": "naive_bayes:NaiveBayes",
    "ebmc": "ebmc:EBMC",
}

# These names are part of the file format: add to them, but never change one.
STORED = {
    "encoding": "base:Encoding",
    "call-coding": "fitted:CallCoding",
    "linear-score": "score:LinearScore",
    "kernel-machine": "svm:KernelMachine",
    "rescaled": "rescaled:Rescaled",
    "trees": "trees:TreeEnsemble",
    "naive-bayes": "naive_bayes:NaiveBayesTable",
    "network": "ebmc:Network",
    "clustered": "clustered:ClusteredPredictor",
}


def model_class(name: str) -> Any:
    require_choice("model", name, MODELS)
    return resolve_name(f"{__package__}.{MODELS[name]}")


def stored_class(name: str) -> type:
    return resolve_name(f"{__package__}.{STORED[name]}")
