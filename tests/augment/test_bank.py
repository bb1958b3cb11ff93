import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pytest

import roaddata
from roaddata.augment import CopyPaste

# The parent wipes the bank once the workers are running. Only shared memory shows them that.
LOADER = """
import ctypes, sys
import numpy as np
from torch.utils.data import DataLoader
import roaddata
from roaddata.augment import CopyPaste

class Pasted:
    def __init__(self, paste):
        self.paste = paste
    def __getitem__(self, index):
        if not any(self.paste.bank.groups._block):
            return "wiped"
        return self.paste(self.paste.dataset[index], index).pixels

if __name__ == "__main__":
    samples = Pasted(CopyPaste(roaddata.load(sys.argv[1]), workers=1))
    loader = DataLoader(
        samples, None, sampler=range(2), num_workers=1, persistent_workers=True,
        multiprocessing_context=sys.argv[2],
    )
    print([np.array_equal(photo, samples[i]) for i, photo in enumerate(loader)])
    block = samples.paste.bank.groups._block
    ctypes.memset(block, 0, len(block))
    print(list(loader))
"""


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_data_loaders_workers_share_one_bank(street_folder, tmp_path, method):
    pytest.importorskip("torch")
    (tmp_path / "loader.py").write_text(LOADER)
    output = subprocess.check_output(
        [sys.executable, tmp_path / "loader.py", street_folder, method]
    )
    assert output.splitlines() == [b"[True, True]", b"['wiped', 'wiped']"]


def test_an_ordinary_pickle_carries_the_bank_along(paste):
    copy, scene = pickle.loads(pickle.dumps(paste)), paste.dataset[0]
    assert paste(scene, 1).pasted and np.array_equal(copy(scene, 1).pixels, paste(scene, 1).pixels)


def test_the_bank_stays_within_its_limit_and_keeps_every_class(paste, street_folder):
    limit = paste.bank.groups.nbytes * 0.6
    small = CopyPaste(roaddata.load(street_folder), bank_megabytes=limit / 2**20, workers=1).bank
    assert limit * 0.7 < small.groups.nbytes <= limit
    assert small.holding.keys() == paste.bank.holding.keys()
    lost = small.rejected["past the bank's memory limit"]
    assert len(small.groups) + lost == len(paste.bank.groups)
