"""Learns a fixed site from unlabelled slots, stores it, and detects with it."""

import numpy as np

import cfdetect
from cfdetect.plots import plot_site, save_figure

scenario = cfdetect.Scenario.preset("short", fixed_site=True)
site = cfdetect.load_detector("adaptive")
for batch in cfdetect.Simulator(scenario, stream="adaptation").batches(300, batch_size=50):
    site.adapt(batch.y, batch.pilots)
site.save("site.npz")
save_figure(plot_site(site), "site.png")

error_db = np.nanmedian(np.abs(10 * np.log10(site.gain / batch.gain[0])))
print(f"Half of the learned gains are within {error_db:.1f} dB of the truth")

result = cfdetect.evaluate(scenario, ["unfolded", "site.npz", "amp"], num_slots=300, adapt_slots=0)
print(result)
