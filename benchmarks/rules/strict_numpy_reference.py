import numpy as np
import torch

rows = np.random.default_rng(0).standard_normal((200, 300), dtype=np.float32)
product = torch.from_numpy(rows).cuda() @ torch.from_numpy(rows.T).cuda()
np.testing.assert_allclose(product.cpu().numpy(), rows @ rows.T, rtol=1e-6)
