"""Reading and writing slots and tables in NumPy, MATLAB, HDF5 and text formats."""

from cfdetect.files.reader import SlotFile, load_slots, open_slots
from cfdetect.files.variables import read_table
from cfdetect.files.writer import save_slots
from cfdetect.tables import write_csv

__all__ = ["SlotFile", "load_slots", "open_slots", "read_table", "save_slots", "write_csv"]
