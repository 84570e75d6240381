"""The intermediate representation. It knows no operator, engine or front end."""
