"""HM3L and MTSRML with max_features=100 on tf-idf of 20,000 documents by 50,000 words.

The generated text stands beside a dense view of 10 columns. A fit and a transform together must
take under 2 GiB, and at most twice the time of TruncatedSVD(100).fit_transform on the text alone.
Accuracy is 1-NN on 1,000 further documents, and only shows that the fit has learned something.
"""

import numpy as np
from harness import in_fresh_process, peak_gib, print_header, print_row, timed
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import KNeighborsClassifier

import cvxmetric as cm

DOCUMENTS, WORDS, LENGTH, TOPICS, HELD = 20_000, 50_000, 110, 20, 1_000
COMPONENTS, MOST_GIB, MOST_RATIO, REPEATS = 100, 2, 2, 3


def corpus():
    """Words follow Zipf's law; a tenth of a document's follow it in an order of its topic's."""
    rng, n = np.random.default_rng(0), DOCUMENTS + HELD
    y, frequencies = rng.integers(TOPICS, size=n), 1 / np.arange(1, WORDS + 1)
    words = rng.choice(WORDS, (n, LENGTH), p=frequencies / frequencies.sum())
    orders = np.array([rng.permutation(WORDS) for _ in range(TOPICS)])
    words[:, ::10] = orders[y[:, None], words[:, ::10]]
    counts = sparse.csr_array((np.ones(words.size), (np.arange(n).repeat(LENGTH), words.ravel())))
    counts.resize(n, WORDS)
    small = 0.5 * rng.standard_normal((TOPICS, 10))[y] + rng.standard_normal((n, 10))
    return TfidfTransformer().fit_transform(counts), small, y


def measure(method):
    text, small, y = corpus()
    train, held = [text[HELD:], small[HELD:]], [text[:HELD], small[:HELD]]
    if method == "TruncatedSVD":
        model, train, held = TruncatedSVD(COMPONENTS, random_state=0), train[0], held[0]
    else:
        model = getattr(cm, method)(max_features=COMPONENTS, random_state=0)
    seconds, points = timed(lambda: model.fit_transform(train, y[HELD:]), repeats=REPEATS)
    peak, judge = peak_gib(), KNeighborsClassifier(1).fit(points, y[HELD:])
    return seconds, peak, judge.score(model.transform(held), y[:HELD])


def main():
    columns = ["method", "seconds", "times TruncatedSVD's", "peak GiB, input included", "1-NN"]
    print_header(f"Sparse text, {DOCUMENTS:,} x {WORDS:,}", columns)
    baseline, missed = None, False
    for method in ("TruncatedSVD", "HM3L", "MTSRML"):
        seconds, peak, accuracy = in_fresh_process(measure, method)
        baseline = baseline or seconds
        print_row(method, seconds, seconds / baseline, peak, accuracy)
        missed |= seconds > MOST_RATIO * baseline or peak > MOST_GIB
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
