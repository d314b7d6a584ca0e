from .copying import check_copying as check_copying
from .two_sample import classifier_test as classifier_test
from .validity import check_validity as check_validity
