"""Cards in MIG mode, where each claim has an instance of its own and nothing can be parked.

layout     a card's slots, and the instances that are on it
fitting    which slots hold a share
board      who is where, what that costs, and how room is made
admission  the slot for a notebook
plan       which jobs start, move or leave, and which instances are made
"""
