"""From a click, a box or a mask on one view to a selection in all of them."""
