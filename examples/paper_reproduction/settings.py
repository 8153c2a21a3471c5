"""The paper's experiments and published values, and the slot budgets."""

ANTENNAS, APS, BASE_APS = (1, 2, 3), (10, 20, 30, 40), 20
FALSE_ALARMS = (1e-1, 1e-2, 1e-3)
FULL_BUDGET = {"slots": [30_000_000, 10_000_000, 10_000_000], "fine_tune": 256_000, "test": 10_000}
QUICK_BUDGET = {"slots": [2560, 1280, 1280], "fine_tune": 256, "test": 100}
# Every number in the paper's text. The false-alarm rate at a detection of 0.9, by antennas:
PUBLISHED_FALSE_ALARM = {1: 0.06, 2: 0.01, 3: 0.0036}
# Detection, by detector, antennas, APs and false-alarm rate:
PUBLISHED_DETECTION = {
    ("cnn", 1, 20, 0.04): 0.88,
    ("covariance", 1, 20, 0.04): 0.73,
    ("cnn", 3, 20, 1e-1): 0.98,
    ("cnn", 3, 20, 1e-2): 0.93,
    ("cnn", 3, 20, 1e-3): 0.86,
    ("cnn", 1, 10, 1e-1): 0.79,
    ("cnn", 3, 10, 1e-1): 0.92,
}
