from . import analysis as analysis
from . import layers as layers
from .config.schema import default_config as default_config
from .errors import CapsjaxError as CapsjaxError
from .layers.rules import register_routing as register_routing
from .models import register_model as register_model
from .models.backbones import register_backbone as register_backbone
from .models.capsnet import CapsNet as CapsNet
from .models.output import Output as Output
from .models.pretrained.weights import with_pretrained_weights as with_pretrained_weights
from .ops.attention import attention_routing as attention_routing
from .ops.capsules import Capsules as Capsules
from .ops.capsules import squash as squash
from .ops.dynamic import coupling_coefficients as coupling_coefficients
from .ops.dynamic import routing as routing
from .ops.em import em_routing as em_routing
from .ops.inverted_attention import inverted_attention_routing as inverted_attention_routing
from .ops.losses import margin_loss as margin_loss
from .ops.losses import spread_loss as spread_loss
from .ops.self_routing import self_routing as self_routing
from .ops.variational import variational_routing as variational_routing
from .runs.configs import load_config as load_config
from .runs.run import load as load
from .tasks.own_losses import register_loss as register_loss
from .training.api import train as train
from .training.estimator import CapsuleClassifier as CapsuleClassifier

__version__: str
