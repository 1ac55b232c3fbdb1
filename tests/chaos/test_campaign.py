from tests.chaos.campaign import Campaign
from tests.chaos.deployment import open_deployment


def test_a_short_campaign_keeps_the_promises(tmp_path):
    with open_deployment(tmp_path) as deployment:
        campaign = Campaign(deployment, seed=0, spare_devices=False)
        assert not campaign.run(writes=60, faults=4, seconds=90, on_progress=lambda *_: None)
    figures = campaign.figures()
    assert figures["faults"].total() == 4
    assert figures["writes that reached a provider"].total() >= 60
    assert len(figures["writes that reached a provider"]) == 3
    assert figures["acknowledged events"]
