import hashlib


def test_an_absolute_path_leads_to_the_copy(probe):
    (probe.folder / "data").mkdir()
    (probe.folder / "data/in.txt").write_text("2")
    source = """
        import multiprocessing, os, pathlib, pickle, shutil
        data = pathlib.Path("/no-such-folder/data")

        def read(name):
            return (data / name).read_text()

        if __name__ == "__main__":
            import torch
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                torch.save(torch.tensor(int(pool.apply(read, ["in.txt"]))), data / "out.pt")
            torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save(str(data / "relu.pt"))
            print(torch.jit.load(str(data / "relu.pt"))(torch.load(data / "out.pt")).item())
            print([(str(each), each.stat().st_size) for each in data.glob("*.bin")], os.listdir(data)[:2])
            shutil.copytree(data / "empty", data / "copy"), shutil.rmtree(data / "copy")
            assert pickle.loads(pickle.dumps(os.stat)) is os.stat in os.supports_fd
    """
    run = probe(
        source,
        root=".",
        aliases={hashlib.sha256(b"/no-such-folder").hexdigest(): "."},
        unread={"data/unread.bin": 5, "data/empty/none": 0},
        listings={"data": ["unread.bin", "in.txt"]},
    )
    assert run.stdout == "2\n[('/no-such-folder/data/unread.bin', 5)] ['unread.bin', 'in.txt']\n", run.stderr
    assert run.status == 0 and (probe.folder / "data/out.pt").exists()
