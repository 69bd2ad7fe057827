"""From real data to credible intervals, Bayes factors and a search of 32,768 regressions."""

import time

import numpy as np

import bayesmodels as bm


def heading(text: str) -> None:
    print(f"\n{text}\n{'=' * len(text)}")


heading("Do people who snore every night have more heart disease than those who never do?")
snoring = bm.datasets.load("snoring").set_index("snoring")
fit = bm.fit(bm.proportion(snoring.yes, snoring.yes + snoring.no))
print(fit, fit.bayes_factor("p[never] = p[every_night]"), sep="\n\n")

heading("Does the second drug give more sleep than the first?")
sleep = bm.datasets.load("sleep").pivot(index="ID", columns="group", values="extra")
fit = bm.fit(bm.mean_difference(sleep[2], sleep[1], paired=True))
print(fit, fit.bayes_factor("delta > 0", against="delta = 0"), sep="\n\n")

heading("Which of 15 predictors explain crime rates in the US states?")
crime = bm.datasets.load("uscrime")
logged = np.log(crime.drop(columns="So")).assign(So=crime.So)
model = bm.regression("y ~ .", logged)
start = time.perf_counter()
selection = bm.select(model)
seconds = time.perf_counter() - start
print(selection, f"Scoring {selection.count:,} regressions took {seconds:.2f} s.", sep="\n\n")

heading("The coefficients, averaged over all those models")
print(selection.average())
