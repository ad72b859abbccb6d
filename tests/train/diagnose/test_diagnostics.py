import torch

from believer.train.diagnose.diagnostics import ridge_regression


def test_a_fit_on_very_wide_inputs_equals_the_narrow_one():
    generator = torch.Generator().manual_seed(0)
    inputs, targets, new = (torch.randn(20, 5, generator=generator) for _ in range(3))

    def widened(tensor):  # Its Gram matrix over features would take 2 TB.
        return torch.nn.functional.pad(tensor, (0, 500_000))

    wide = ridge_regression(widened(inputs), targets, 0.01)(widened(new))
    torch.testing.assert_close(wide, ridge_regression(inputs, targets, 0.01)(new))
