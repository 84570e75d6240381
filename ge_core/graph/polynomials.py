"""Polynomials with integer coefficients: the normal form of a size expression."""

from __future__ import annotations

from collections import Counter

# The numbers of the variables that a term multiplies, sorted. () is the constant term.
Monomial = tuple[int, ...]
# Each term's coefficient, which is never 0.
Polynomial = dict[Monomial, int]


def constant(value: int) -> Polynomial:
    return {(): value} if value else {}


def added(first: Polynomial, second: Polynomial, times: int = 1) -> Polynomial:
    """first + times * second. `times` is not 0."""
    total = {**first}
    for monomial, coefficient in second.items():
        if value := total.get(monomial, 0) + times * coefficient:
            total[monomial] = value
        else:
            del total[monomial]
    return total


def multiplied(first: Polynomial, second: Polynomial) -> Polynomial:
    if len(second) == (() in second):
        return {monomial: c * second[()] for monomial, c in first.items()} if second else {}
    product: Polynomial = {}
    for monomial, coefficient in first.items():
        terms = {tuple(sorted(monomial + other)): c for other, c in second.items()}
        product = added(product, terms, coefficient)
    return product


def _leading(polynomial: Polynomial) -> Monomial:
    return max(polynomial, key=lambda monomial: (len(monomial), monomial[::-1]))


def exact_quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """The quotient, or None unless the division leaves no remainder, whatever the variables are."""
    quotient: Polynomial = {}
    lead = _leading(divisor)
    while dividend:
        top = _leading(dividend)
        times, remainder = divmod(dividend[top], divisor[lead])
        if remainder or Counter(lead) - Counter(top):
            return None
        monomial = tuple(sorted((Counter(top) - Counter(lead)).elements()))
        quotient[monomial] = times
        dividend = added(dividend, multiplied({monomial: times}, divisor), -1)
    return quotient


def split_by(polynomial: Polynomial, divisor: int) -> tuple[Polynomial, Polynomial]:
    """A quotient and a rest. The rest has the terms that a positive divisor doesn't divide."""
    whole, left = divmod(polynomial.get((), 0), divisor)
    quotient, rest = constant(whole), constant(left)
    for monomial, coefficient in polynomial.items():
        if monomial and coefficient % divisor:
            rest[monomial] = coefficient
        elif monomial:
            quotient[monomial] = coefficient // divisor
    return quotient, rest
