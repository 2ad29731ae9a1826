/* Posts its arguments to the public newsletter. */
#include "clinic.h"

int main(void) { publish("newsletter"); }
