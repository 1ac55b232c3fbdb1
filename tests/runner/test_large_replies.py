"""Which replies outlive their runner."""

from tests.support.scripted_hub import ScriptedHub


async def test_only_a_reads_large_reply_is_left_out_of_the_journal(tmp_path):
    hub = ScriptedHub(tmp_path)
    async with hub.running():
        calls = [("blob", {"size": 100}), ("blob", {"size": 100_000}), ("write", {"value": "x" * 100_000})]
        frames = [hub.frame(*call) for call in calls]
        for frame in frames:
            assert (await hub.send(frame, acknowledge=False)).outcome == "succeeded"
    async with hub.running():
        assert [(await hub.receipt(f.call)).outcome for f in frames] == ["succeeded", "interrupted", "succeeded"]
